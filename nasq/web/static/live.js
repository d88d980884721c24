// Fills a page with its first update, and polls for more. A page's own script gets its data from the event "parts".
"use strict";

// After a request or a redraw, pause this many times as long as it took, so that an open page leaves the CPU to the search.
const PAUSE_FACTOR = 100;
const POLL_MS = { least: 2000, most: 10000, timeout: 30000 };

const $ = (selector, within = document) => within.querySelector(selector);

// Create an element. Children that are strings become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showLocalTimes(within) {
  for (const time of within.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString("sv"); // year first, 24 hours
  }
}

const shownMarkup = new Map();

function showUpdate(update) {
  for (const [id, markup] of Object.entries(update.markup)) {
    const target = document.getElementById(id);
    if (shownMarkup.get(id) === markup || isBeingRead(target)) continue;
    shownMarkup.set(id, markup);
    target.innerHTML = markup.trim();
    showLocalTimes(target);
  }
  document.dispatchEvent(new CustomEvent("parts", { detail: update.parts }));
}

// Return whether the user has selected text in the element or scrolled its log, which new markup would undo.
function isBeingRead(target) {
  const selection = getSelection();
  return (!selection.isCollapsed && target.contains(selection.anchorNode)) || $(".log", target)?.scrollTop < -4;
}

async function follow(update) {
  const outage = $("#outage");
  let took = 0;
  while (!update.final) {
    await new Promise((wake) => setTimeout(wake, Math.min(Math.max(took * PAUSE_FACTOR, POLL_MS.least), POLL_MS.most)));
    if (document.hidden) continue;
    const query = new URLSearchParams(location.search);
    query.set("news", update.cursor);
    try {
      // Build the URL from the origin, since fetch refuses a URL that contains a user and password.
      const reply = await fetch(`${location.origin}${location.pathname}?${query}`, { signal: AbortSignal.timeout(POLL_MS.timeout) });
      if (!reply.ok) throw new Error(await reply.text());
      update = await reply.json();
      took = Number(reply.headers.get("Server-Timing")?.split("dur=")[1] ?? 0);
      outage.hidden = true;
    } catch (error) {
      const cause = error.name !== "Error" ? "the dashboard does not answer" : error.message;
      Object.assign(outage, { hidden: false, textContent: `This page is out of date: ${cause}` });
      continue;
    }
    showUpdate(update);
  }
  return update;
}

addEventListener("DOMContentLoaded", async () => {
  const first = JSON.parse($("#first-update").textContent);
  showLocalTimes(document);
  showUpdate(first);
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  const { markup } = await follow(first);
  for (const event of ["selectionchange", "scrollend"]) { // apply the markup that was skipped while the user was reading
    document.addEventListener(event, () => showUpdate({ markup, parts: {} }), true);
  }
});
