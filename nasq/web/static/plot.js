// Draws charts with Plotly, in the page's colours.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Shorten and escape text, since Plotly interprets tags and links in any text that it is given.
const asText = (text, most = 60) =>
  (text.length > most ? `${text.slice(0, most)}…` : text).replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

const asNumber = (value) => (value == null ? "" : String(Number.isInteger(value) ? value : Number(value.toPrecision(5))));

// Set a menu's options, keep the user's choice if it is still among them, and return the selected option.
function setOptions(select, names, preferred = names[0]) {
  select.hidden = !names.length;
  if (JSON.stringify([...select.options].map((option) => option.value)) !== JSON.stringify(names)) {
    const chosen = select.value;
    select.replaceChildren(...names.map((name) => new Option(name, name)));
    select.value = select.dataset.chosen && names.includes(chosen) ? chosen : preferred;
  }
  return select.value;
}

document.addEventListener("change", (event) => { event.target.dataset.chosen = "yes"; }, true);

// Draw a figure in a section. A figure has a `note` and, if there is data, `traces`, the axes `x` and `y`, and extra `layout`.
function plot(section, { traces = [], x = {}, y = {}, layout = {}, note = "" }, onPoint) {
  const area = $(".plot", section);
  $(".note", section).textContent = note;
  area.hidden = !traces.length;
  if (area.hidden) return;
  const axis = ({ title = "", ...rest }) => ({
    title: { text: asText(title, 36), standoff: 8 }, gridcolor: colour("rule"), zeroline: false, automargin: true, ...rest,
  });
  const isNew = !area.data;
  const height = layout.height ?? 290;
  area.style.height = `${height}px`;
  Plotly.react(area, traces.map((trace) => ({ type: "scatter", hoverinfo: "text", ...trace })), {
    height,
    margin: { l: 8, r: 12, t: 28, b: 8 },
    font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { align: "left" },
    uirevision: JSON.stringify([x.title, y.title]), // keeps the user's zoom across updates
    xaxis: axis(x),
    yaxis: axis(y),
    ...layout,
  }, {
    responsive: true, displaylogo: false, showSendToCloud: false, modeBarButtons: [["resetScale2d", "toImage"]],
  });
  if (isNew && onPoint) area.on("plotly_click", ({ points }) => points[0].customdata && onPoint(points[0].customdata));
}
