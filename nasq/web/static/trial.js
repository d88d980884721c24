// A trial's page: the curve of the chosen metric.
"use strict";

{
  const section = $("#curves");
  let trial = null;

  const draw = () => {
    const metric = choose($("[name=metric]", section), trial.lines.map((line) => line.metric));
    const scale = Object.assign($("[name=scale]", section), { hidden: !metric });
    const traces = trial.lines.filter((line) => line.metric === metric).map(({ x, y }) => ({
      x, y, name: asText(metric), mode: x.length < 40 ? "lines+markers" : "lines", line: { color: colour("search") },
      hovertext: y.map((value, at) => `step ${asNumber(x[at])}: ${asNumber(value)}`),
    }));
    const y = metricAxis(metric, goalOf(metric, trial.goals), restore(scale, "linear"));
    plot(section, { traces, x: { title: "step" }, y, note: traces.length ? "" : "The trial has reported no step." });
  };

  document.addEventListener("parts", ({ detail: parts }) => {
    if (JSON.stringify(parts) === JSON.stringify(trial)) return;
    trial = parts;
    draw();
  });
  section.addEventListener("input", draw);
}
