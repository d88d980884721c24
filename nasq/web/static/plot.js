// Draws charts with Plotly, in the page's colours.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Shorten and escape text, since Plotly interprets tags and links in any text that it is given.
const asText = (text, most = 60) =>
  (text.length > most ? `${text.slice(0, most)}…` : text).replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

// Describe an axis that shows a metric. On a linear one, values that are far worse than the rest are left outside.
const metricAxis = (title, goal, type = "linear") => ({ title, type, sign: signOf(goal) });

// Return an axis in Plotly's terms, and how many of the traces' values are outside it.
function fitted({ title = "", sign, ...rest }, traces, field) {
  const axis = { title: { text: asText(title, 36), standoff: 8 }, gridcolor: colour("rule"), zeroline: false, automargin: true, ...rest };
  if (rest.type === "log") axis.minorloglabels = "complete";
  const values = sign && rest.type === "linear" ? traces.flatMap((trace) => trace[field]).filter(Number.isFinite) : [];
  const kept = withoutOutliers(values, sign);
  if (kept.length < values.length) {
    const [low, high] = [kept[0], kept.at(-1)].sort((a, b) => a - b);
    const margin = (high - low || Math.abs(high)) / 12;
    axis.range = [low - margin, high + margin];
  }
  return [axis, values.length - kept.length];
}

// Draw a figure in a section. A figure has a `note` and, if there is data, `traces`, the axes `x` and `y`, and extra `layout`.
function plot(section, { traces = [], x = {}, y = {}, layout = {}, note = "" }, onPoint) {
  const [area, zoomName] = [$(".plot", section), `${section.id}.zoom`];
  const [[xaxis, outsideX], [yaxis, outsideY]] = [fitted(x, traces, "x"), fitted(y, traces, "y")];
  const outside = outsideX + outsideY ? "Some values are far worse than the rest, and lie outside the chart. Double-click to see all." : "";
  patch($(".note", section), [new Text([note, outside].filter(Boolean).join("\n"))]);
  area.hidden = !traces.length;
  if (area.hidden) return;
  const zoom = view.get(zoomName)?.split("~");
  if (zoom?.length === 4) [xaxis.range, yaxis.range] = [zoom.slice(0, 2), zoom.slice(2)];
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
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
    uirevision: "kept", // the traces that the reader has hidden
    xaxis: { ...xaxis, uirevision: false },
    yaxis: { ...yaxis, uirevision: false },
    ...layout,
  }, {
    responsive: true, displaylogo: false, showSendToCloud: false, showTips: false, doubleClick: "autosize",
    modeBarButtons: [["autoScale2d", "toImage"]],
  });
  if (!isNew) return;
  area.on("plotly_relayout", (changes) => {
    const names = Object.keys(changes).join();
    if (names.includes(".range")) view.set(zoomName, [...area.layout.xaxis.range, ...area.layout.yaxis.range].join("~"));
    else if (names.includes(".autorange")) view.set(zoomName, "");
  });
  if (onPoint) area.on("plotly_click", ({ points }) => points[0].customdata && onPoint(points[0].customdata));
}
