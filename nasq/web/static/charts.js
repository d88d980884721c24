// A job's charts. Each chart function takes its section of the page and the job, and returns a figure for `plot`.
"use strict";

const MOST = { points: 500, spans: 300 };

const thinnedNote = (count) =>
  count > MOST.points ? `The pale points are a sample of ${count.toLocaleString("en")} trials. The line is from all of them.` : "";

// Return a trace of trials. `metrics` are those that its hover text gives.
function points(name, trials, x, y, style, metrics) {
  const values = (trial) => metrics.map((metric) => `${asText(metric, 36)}: ${asNumber(metricOf(trial, metric))}`);
  const about = (trial) => [`${trial.stage} trial ${trial.id}`, ...values(trial), asText(trial.architecture, 80)].join("<br>");
  return {
    name, x: trials.map(x), y: trials.map(y), mode: "markers",
    hovertext: trials.map(about), customdata: trials.map((trial) => trial.id), ...style,
  };
}

const objectiveAxis = (job, title = job.metric) => metricAxis(title, goalOf(job.metric, job.goals));

const pale = () => ({ marker: { color: colour("point"), size: 6 } });
const trained = () => ({ marker: { color: colour("train"), size: 9, symbol: "diamond" } });
const steps = () => ({ mode: "lines+markers", line: { color: colour("search"), shape: "hv" }, marker: { size: 6 } });
const ring = () => ({ marker: { color: colour("ink"), size: 19, symbol: "circle-open" } });

function progressChart(section, job) {
  const search = succeeded(job, "search").sort((a, b) => a.completion - b.completion);
  if (!search.length) return { note: "No search trial has succeeded." };
  const [time, value] = [(trial) => new Date(trial.ended), (trial) => trial.value];
  const best = thinned(runningBest(search, (trial) => trial.score), MOST.points);
  const line = points("best search trial", best, time, value, steps(), job.objectives);
  line.x.push(time(search.at(-1)));
  line.y.push(best.at(-1).value);
  line.marker.size = [...best.map(() => 6), 0];
  const train = succeeded(job, "train");
  const span = train.reduce((last, trial) => Math.max(last, trial.ended), search.at(-1).ended) - search[0].ended || 1;
  const pixel = (round) => ((job.completed[round.after].ended - search[0].ended) / span) * 0.85 * (section.clientWidth - 100);
  const rounds = spacedOut(job.rounds.filter((round) => job.completed[round?.after]), pixel, 12);
  const labelled = new Set(spacedOut(rounds, pixel, 75).filter((round) => pixel(round) > 45));
  const mark = (round) => ({
    type: "line", x0: time(job.completed[round.after]), x1: time(job.completed[round.after]), yref: "paper", y0: 0, y1: 1,
    layer: "below", line: { color: colour("faint"), width: 1, dash: "dot" },
    label: { text: labelled.has(round) ? `round ${round.number} ` : "", textposition: "start", textangle: 0, xanchor: "right", yanchor: "bottom" },
  });
  return {
    traces: [
      points("search trial", sampled(search, MOST.points), time, value, pale(), job.objectives),
      line,
      points("train trial", sampled(train, MOST.points), time, value, trained(), job.objectives),
    ],
    x: { type: "date", showgrid: false }, y: objectiveAxis(job), layout: { shapes: rounds.map(mark) },
    note: thinnedNote(search.length),
  };
}

function curvesChart(section, job) {
  const names = [...new Set(job.curves.flatMap(({ lines }) => lines.map((line) => line.metric)))];
  const metric = choose($("[name=metric]", section), names, names.includes(job.metric) ? job.metric : names[0]);
  const scale = restore(Object.assign($("[name=scale]", section), { hidden: !metric }), "linear");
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
  return { traces, x: { title: "step" }, y: metricAxis(metric, goalOf(metric, job.goals), scale), layout: { showlegend: true }, note };
}

function stagesChart(section, job) {
  const train = sampled(succeeded(job, "train").filter((trial) => job.trials[trial.source]), MOST.points);
  if (!train.length) return { note: "No train trial has succeeded." };
  const trace = points("", train, (trial) => job.trials[trial.source].value, (trial) => trial.value, trained(), [job.metric]);
  trace.hovertext = trace.hovertext.map((text, at) => `${text}<br>in the search: ${asNumber(trace.x[at])}`);
  return { traces: [trace], x: objectiveAxis(job, `search ${job.metric}`), y: objectiveAxis(job, `train ${job.metric}`), note: job.agreement };
}

function tradeoffChart(section, job) {
  const names = [job.metric, ...otherMetrics(job)];
  $("header", section).querySelectorAll("span").forEach((menus) => { menus.hidden = names.length < 2; });
  if (names.length < 2) return { note: "This chart needs two metrics, such as accuracy and parameters." };
  const limits = readLimits(job).filter(({ value }) => Number.isFinite(value));
  const [search, train] = [succeeded(job, "search"), succeeded(job, "train")];
  const axis = (which, preferred) => {
    const name = choose($(`[name=${which}]`, section), names, preferred);
    const of = (trial) => metricOf(trial, name);
    const goal = restore($(`[name=${which}-goal]`, section), goalOf(name, job.goals));
    const isWide = goal === "minimize" && spansMagnitudes(thinned(search, 20000).map(of).filter(Number.isFinite));
    const scale = restore($(`[name=${which}-scale]`, section), isWide && which === "x" ? "log" : "linear");
    return { name, of, score: (trial) => signOf(goal) * of(trial), layout: metricAxis(name, goal, scale) };
  };
  const [y, x] = [axis("y", job.metric), axis("x", limits[0]?.name ?? costMetric(job))];
  const hasBoth = (trial) => trial && x.of(trial) != null && y.of(trial) != null;
  const trace = (name, trials, style) => points(name, trials, x.of, y.of, style, [...new Set([y.name, x.name, ...job.objectives])]);
  const front = (trials) => thinned(paretoFront(trials.filter(hasBoth), x.score, y.score), MOST.points);
  const traces = [
    trace("search trial", sampled(search.filter(hasBoth), MOST.points), pale()),
    trace("search front", front(search), steps()),
    trace("train trial", sampled(train.filter(hasBoth), MOST.points), trained()),
    trace("trained front", front(train), { ...steps(), ...trained(), line: { color: colour("train"), shape: "hv" } }),
    trace("chosen", [chosenTrial(job, limits)].filter(hasBoth), ring()),
  ].filter((each) => each.x.length);
  if (!traces.length) return { note: "No succeeded trial has both metrics." };
  for (const each of traces) { // a search trial's model is among the files of its train trial
    each.customdata = each.customdata.map((id) => (job.children[id]?.state === "succeeded" ? job.children[id].id : id));
  }
  const shapes = limits.filter(({ name }) => name === x.name).map(({ value }) => ({
    type: "line", x0: value, x1: value, yref: "paper", y0: 0, y1: 1, line: { color: colour("faint"), width: 1, dash: "dash" },
  }));
  return { traces, x: x.layout, y: y.layout, layout: { shapes, height: 340 }, note: thinnedNote(search.length) };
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
      marker: { color: colour({ running: "point", suspended: "queued" }[name] ?? name), line: { color: colour("card"), width: 0.5 } },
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
