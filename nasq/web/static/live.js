// Filling a page with its news, and asking for more. A page's own script listens for the event "parts".
"use strict";

// Work is followed by a rest this many times as long, so that an open page leaves the machine to the search.
const REST = 100;
const POLL_MS = { least: 2000, most: 10000, patience: 30000 };

const $ = (selector, within = document) => within.querySelector(selector);

// Children that are strings become text, never markup.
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

function showNews(news) {
  for (const [id, markup] of Object.entries(news.markup)) {
    const target = document.getElementById(id);
    if (shownMarkup.get(id) === markup || isBeingRead(target)) continue;
    shownMarkup.set(id, markup);
    target.innerHTML = markup.trim();
    showLocalTimes(target);
  }
  document.dispatchEvent(new CustomEvent("parts", { detail: news.parts }));
}

function isBeingRead(target) {
  const selection = getSelection();
  return (!selection.isCollapsed && target.contains(selection.anchorNode)) || $(".log", target)?.scrollTop < -4;
}

async function follow(news) {
  const outage = $("#outage");
  let took = 0;
  while (!news.final) {
    await new Promise((wake) => setTimeout(wake, Math.min(Math.max(took * REST, POLL_MS.least), POLL_MS.most)));
    if (document.hidden) continue;
    const query = new URLSearchParams(location.search);
    query.set("news", news.cursor);
    try {
      // From the origin, since a browser refuses an address that holds the user and password.
      const reply = await fetch(`${location.origin}${location.pathname}?${query}`, { signal: AbortSignal.timeout(POLL_MS.patience) });
      if (!reply.ok) throw new Error(await reply.text());
      news = await reply.json();
      took = Number(reply.headers.get("Server-Timing")?.split("dur=")[1] ?? 0);
      outage.hidden = true;
    } catch (error) {
      const cause = error.name !== "Error" ? "the dashboard does not answer" : error.message;
      Object.assign(outage, { hidden: false, textContent: `This page is out of date: ${cause}` });
      continue;
    }
    showNews(news);
  }
  return news;
}

addEventListener("DOMContentLoaded", async () => {
  const first = JSON.parse($("#news").textContent);
  showLocalTimes(document);
  showNews(first);
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  const { markup } = await follow(first);
  for (const event of ["selectionchange", "scrollend"]) { // for what was held back while it was being read
    document.addEventListener(event, () => showNews({ markup, parts: {} }), true);
  }
});
