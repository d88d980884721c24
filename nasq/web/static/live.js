// Fills a page with its first update, and polls for more. A page's own script gets its data from the event "parts".
"use strict";

// After a request or a redraw, pause this many times as long as it took, so that an open page leaves the CPU to the search.
const PAUSE_FACTOR = 100;
const POLL_MS = { least: 2000, most: 10000, timeout: 30000 };

function showLocalTimes(within) {
  for (const time of within.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString("sv"); // year first, 24 hours
  }
}

const shownMarkup = new Map();

function showMarkup(markup) {
  for (const [id, html] of Object.entries(markup)) {
    const target = document.getElementById(id);
    const isHeld = shownMarkup.get(id) !== html && isLogBeingRead(target);
    if (id === "log") $("#log-paused").hidden = !isHeld;
    if (shownMarkup.get(id) === html || isHeld) continue;
    shownMarkup.set(id, html);
    const { content } = Object.assign(element("template"), { innerHTML: html.trim() });
    showLocalTimes(content);
    patch(target, content.childNodes);
  }
}

// A log shows only its end, so new lines would move the text that the reader has scrolled to or selected.
function isLogBeingRead(target) {
  const [log, selection] = [$(".log", target), getSelection()];
  return Boolean(log) && (log.scrollTop < -4 || (!selection.isCollapsed && log.contains(selection.anchorNode)));
}

// Wait, but only until the reader comes back to the page.
const pause = (ms) => new Promise((wake) => {
  setTimeout(wake, ms);
  document.onvisibilitychange = wake;
});

async function follow(update, show) {
  const outage = $("#outage");
  let took = 0;
  while (!update.final) {
    await pause(Math.min(Math.max(took * PAUSE_FACTOR, POLL_MS.least), POLL_MS.most));
    if (document.hidden) continue;
    const query = new URLSearchParams(location.search);
    query.set("news", update.cursor);
    try {
      // Build the URL from the origin, since fetch refuses a URL that contains a user and password.
      const reply = await fetch(`${location.origin}${location.pathname}?${query}`, { signal: AbortSignal.timeout(POLL_MS.timeout) });
      if ($("#problem") && reply.status !== 503) return location.reload();
      if (!reply.ok) throw new Error(await reply.text());
      update = await reply.json();
      took = Number(reply.headers.get("Server-Timing")?.split("dur=")[1] ?? 0);
      outage.hidden = true;
    } catch (error) {
      const cause = error.name !== "Error" ? "the dashboard does not answer" : error.message;
      Object.assign(outage, { hidden: Boolean($("#problem")), textContent: `This page is out of date: ${cause}` });
      continue;
    }
    show(update);
  }
}

addEventListener("DOMContentLoaded", () => {
  let markup;
  const show = (update) => {
    showMarkup((markup = update.markup));
    document.dispatchEvent(new CustomEvent("parts", { detail: update.parts }));
  };
  const first = JSON.parse($("#first-update").textContent);
  showLocalTimes(document);
  show(first);
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  for (const event of ["selectionchange", "scrollend"]) document.addEventListener(event, () => showMarkup(markup), true);
  follow(first, show);
});
