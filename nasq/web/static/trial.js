// A trial's page: the curve of the chosen metric.
"use strict";

{
  const section = $("#curves");
  let lines = null;

  const draw = () => {
    const metric = setOptions($("select", section), lines.map((line) => line.metric));
    const traces = lines.filter((line) => line.metric === metric).map(({ x, y }) => ({
      x, y, name: asText(metric), mode: x.length < 40 ? "lines+markers" : "lines", line: { color: colour("search") }, hoverinfo: "x+y",
    }));
    plot(section, { traces, x: { title: "step" }, y: { title: metric }, note: traces.length ? "" : "The trial has reported no step." });
  };

  document.addEventListener("parts", ({ detail: parts }) => {
    if (!parts.lines || JSON.stringify(parts.lines) === JSON.stringify(lines)) return;
    lines = parts.lines;
    draw();
  });
  section.addEventListener("change", draw);
}
