// A job's charts. Each chart function takes its section of the page and the job, and returns a figure for `plot`.
"use strict";

const MOST = { points: 500, spans: 300 };

const succeeded = (job, stage) => job.trials.filter((trial) => trial?.stage === stage && trial.state === "succeeded");

const thinnedNote = (count) =>
  count > MOST.points ? `The pale points are a sample of ${count.toLocaleString("en")} trials. The line is from all of them.` : "";

function points(name, trials, x, y, style) {
  const about = (trial) => `${trial.stage} trial ${trial.id}: ${asNumber(trial.value)}<br>${asText(trial.architecture, 80)}`;
  return {
    name, x: trials.map(x), y: trials.map(y), mode: "markers",
    hovertext: trials.map(about), customdata: trials.map((trial) => trial.id), ...style,
  };
}

const pale = () => ({ marker: { color: colour("point"), size: 6 } });
const trained = () => ({ marker: { color: colour("train"), size: 9, symbol: "diamond" } });
const steps = () => ({ mode: "lines+markers", line: { color: colour("search"), shape: "hv" }, marker: { size: 6 } });

function progressChart(section, job) {
  const search = succeeded(job, "search").sort((a, b) => a.completion - b.completion);
  if (!search.length) return { note: "No search trial has succeeded." };
  const [time, value] = [(trial) => new Date(trial.ended), (trial) => trial.value];
  const best = thinned(runningBest(search, (trial) => job.sign * trial.value), MOST.points);
  const line = points("best search trial", best, time, value, steps());
  line.x.push(time(search.at(-1)));
  line.y.push(best.at(-1).value);
  line.marker.size = [...best.map(() => 6), 0];
  const rounds = thinned(job.rounds.filter((round) => job.completed[round?.after]), section.clientWidth / 35);
  const labelled = new Set(thinned(rounds, section.clientWidth / 130));
  const mark = (round) => ({
    type: "line", x0: time(job.completed[round.after]), x1: time(job.completed[round.after]), yref: "paper", y0: 0, y1: 1,
    layer: "below", line: { color: colour("faint"), width: 1, dash: "dot" },
    label: { text: labelled.has(round) ? `round ${round.number} ` : "", textposition: "start", textangle: 0, xanchor: "right", yanchor: "bottom" },
  });
  return {
    traces: [
      points("search trial", sampled(search, MOST.points), time, value, pale()),
      line,
      points("train trial", sampled(succeeded(job, "train"), MOST.points), time, value, trained()),
    ],
    x: { type: "date", showgrid: false }, y: { title: job.metric }, layout: { shapes: rounds.map(mark) },
    note: thinnedNote(search.length),
  };
}

function curvesChart(section, job) {
  const names = [...new Set(job.curves.flatMap(({ lines }) => lines.map((line) => line.metric)))];
  const metric = setOptions($("select", section), names, names.includes(job.metric) ? job.metric : names[0]);
  const named = new Set();
  const traces = job.curves.flatMap(({ id, lines }) => {
    const [trial, line] = [job.trials[id], lines.find((each) => each.metric === metric)];
    if (!trial || !line) return [];
    const isRunning = trial.state === "running";
    const name = `${isRunning ? "running" : "best"} ${trial.stage}`;
    return {
      x: line.x, y: line.y, name, legendgroup: name, showlegend: !named.has(name) && Boolean(named.add(name)),
      mode: line.x.length < 3 ? "lines+markers" : "lines", opacity: 0.8, customdata: line.x.map(() => id),
      line: { color: colour(trial.stage), width: 1.5, dash: isRunning ? "dot" : "solid" },
      hovertext: line.y.map((value, at) => `trial ${id}, step ${line.x[at]}: ${asNumber(value)}`),
    };
  });
  const note = traces.length ? "" : "No leading or running trial has reported a step.";
  return { traces, x: { title: "step" }, y: { title: metric }, layout: { showlegend: true }, note };
}

function stagesChart(section, job) {
  const train = sampled(succeeded(job, "train").filter((trial) => job.trials[trial.source]), MOST.points);
  if (!train.length) return { note: "No train trial has succeeded." };
  return {
    traces: [points("", train, (trial) => job.trials[trial.source].value, (trial) => trial.value, trained())],
    x: { title: `search ${job.metric}` }, y: { title: `train ${job.metric}` }, note: job.agreement,
  };
}

function tradeoffChart(section, job) {
  const names = [...job.metrics];
  const others = names.filter((name) => name !== job.metric);
  $("header", section).querySelectorAll("span").forEach((menus) => { menus.hidden = names.length < 2; });
  if (names.length < 2) return { note: "This chart needs two metrics, such as accuracy and parameters." };
  const axis = (which, preferred) => {
    const name = setOptions($(`[name=${which}]`, section), names, preferred);
    const goal = $(`[name=${which}-goal]`, section);
    if (goal.dataset.metric !== name) goal.value = name === job.metric ? job.goal : "minimize";
    goal.dataset.metric = name;
    const of = (trial) => metricOf(trial, name);
    return { name, of, score: (trial) => signOf(goal.value) * of(trial) };
  };
  const y = axis("y", names.includes(job.metric) ? job.metric : names[1]);
  const x = axis("x", others.find((name) => /param|latency|flops|size/i.test(name)) ?? others[0]);
  const trials = succeeded(job, "search").filter((trial) => x.of(trial) != null && y.of(trial) != null);
  if (!trials.length) return { note: "No succeeded search trial has both metrics." };
  return {
    traces: [
      points("search trial", sampled(trials, MOST.points), x.of, y.of, pale()),
      points("Pareto front", thinned(paretoFront(trials, x.score, y.score), MOST.points), x.of, y.of, steps()),
    ],
    x: { title: x.name }, y: { title: y.name }, note: thinnedNote(trials.length),
  };
}

function timelineChart(section, job) {
  const all = job.trials.flatMap((trial) =>
    trial.spans.map(([worker, start, end, state]) => ({ trial, worker, start, end: end ?? Math.max(job.now, start), state })));
  const spans = all.sort((a, b) => a.end - b.end).slice(-MOST.spans);
  if (!spans.length) return { note: "No trial has started." };
  const lanes = assignLanes(spans);
  const [firstLane, tickvals] = [new Map(), []];
  let rows = 0;
  for (const [worker, count] of lanes) {
    firstLane.set(worker, rows);
    tickvals.push(rows + (count - 1) / 2);
    rows += count + 0.5;
  }
  const kind = ({ trial, state }) => (state === "succeeded" ? trial.stage : state);
  const traces = [...new Set(spans.map(kind))].sort().map((name) => {
    const own = spans.filter((span) => kind(span) === name);
    return {
      type: "bar", orientation: "h", name, width: 0.8,
      marker: { color: colour(name === "running" ? "point" : name), line: { color: colour("card"), width: 0.5 } },
      base: own.map((span) => new Date(span.start)), x: own.map((span) => span.end - span.start),
      y: own.map((span) => firstLane.get(span.worker) + span.lane), customdata: own.map((span) => span.trial.id),
      hovertext: own.map((span) => `${span.trial.stage} trial ${span.trial.id}: ${span.state}, ${asNumber((span.end - span.start) / 1000)} s`),
    };
  });
  return {
    traces,
    x: { type: "date" },
    y: { tickvals, ticktext: [...lanes.keys()].map((name) => `${asText(name, 18)} `), range: [rows - 0.8, -0.7], showgrid: false },
    layout: { barmode: "overlay", showlegend: true, height: 100 + Math.min(rows * 20, Math.max(600, lanes.size * 16)) },
    note: all.length > spans.length ? `The latest ${spans.length} of ${all.length.toLocaleString("en")} attempts.` : "",
  };
}
