// Keeps the reader's choices, such as filters and limits, in the page's URL. So Back, a reload and a link restore them.
"use strict";

const view = {
  get: (name) => new URLSearchParams(location.search).get(name),
  set(name, value) {
    const url = new URL(location);
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
    history.replaceState(null, "", url.search + url.hash || url.pathname);
  },
};

const nameInView = (control) => `${control.closest("section").id}.${control.name}`;

// Give a menu these options, and return the reader's choice if it is among them, or else `preferred`.
function choose(select, names, preferred = names[0]) {
  select.hidden = !names.length;
  patch(select, names.map((name) => element("option", { value: name }, name)));
  return restore(select, preferred);
}

// The same for a menu whose options are fixed.
function restore(select, preferred) {
  const chosen = view.get(nameInView(select));
  select.value = [...select.options].some((option) => option.value === chosen) ? chosen : preferred;
  return select.value;
}

// A new metric starts with its own goal and scale, and a chart of other data starts without a zoom.
document.addEventListener("input", ({ target }) => {
  const section = target.closest("section");
  for (const name of [`${target.name}-goal`, `${target.name}-scale`, "zoom"]) view.set(`${section.id}.${name}`, "");
  view.set(nameInView(target), target.value);
}, true);
