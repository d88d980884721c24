// Pure functions that compute what charts and tables show. A `sign` is 1 if lower is better, and else -1.
"use strict";

const signOf = (goal) => (goal === "minimize" ? 1 : -1);

const metricOf = (trial, name) => trial.metrics.find(([each]) => each === name)?.[1];

const HIGHER_IS_BETTER = /acc|auc|f1|precision|recall|iou|dice|(^|[^a-z])(m?ap|r2)|top.?\d$|score|bleu|rouge|psnr|ssim|reward|throughput|fps/i;

// Return the goal that the job has for a metric, or else guess it from the name.
const goalOf = (name, goals) =>
  goals.find(([each]) => each === name)?.[1] ?? (HIGHER_IS_BETTER.test(name) && !/loss|err/i.test(name) ? "maximize" : "minimize");

// Format a value as `number` in _util/text.py does.
function asNumber(value) {
  if (value == null) return "";
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return Number(value.toPrecision(5)).toExponential();
  return value.toLocaleString("en", size >= 1e4 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 5 });
}

// Read a number as people type it. A comma counts only between thousands, since "2,5" could be meant as 2.5.
const typedNumber = (text) => Number(/^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text) ? text.replaceAll(",", "") : text);

// Return whether values are so far apart that a linear axis would put most of them at one end.
const spansMagnitudes = (values) => values.every((value) => value > 0) && Math.max(...values) > 30 * Math.min(...values);

// Return the values without those that are far worse than the rest, such as the loss of a training that diverged.
function withoutOutliers(values, sign) {
  const sorted = [...values].sort((a, b) => sign * (a - b));
  const quantile = (share) => sorted[Math.floor(share * (sorted.length - 1))];
  const usual = Math.max(Math.abs(quantile(0.5)), Math.abs(quantile(0.5) - quantile(0)));
  return usual ? sorted.filter((value) => sign * (value - quantile(0.5)) <= 30 * usual) : sorted;
}

// Return the items whose score is lower than that of every earlier item.
function runningBest(items, score) {
  let best = Infinity;
  return items.filter((item) => score(item) < best && ((best = score(item)), true));
}

// Return the items that are not dominated on two scores, where lower is better, sorted by the first score.
function paretoFront(items, first, second) {
  return runningBest([...items].sort((a, b) => first(a) - first(b) || second(a) - second(b)), second);
}

// Return at most `most` evenly spaced items, always including the last.
function thinned(items, most) {
  const stride = Math.ceil(items.length / most);
  return items.filter((_, index) => (items.length - 1 - index) % stride === 0);
}

// Return the items that are at least `gap` apart by `position`, starting from the last.
function spacedOut(items, position, gap) {
  let next = Infinity;
  return [...items].reverse().filter((item) => next - position(item) >= gap && ((next = position(item)), true));
}

// Return about `most` trials. A hash of the id keeps the sample stable between redraws, and avoids aliasing with a grid search.
const sampled = (trials, most) => trials.filter((trial) => (trial.id * 0.6180339887) % 1 < most / trials.length);

// Give each span the first of its worker's timeline rows that is free at its start. Return each worker's number of rows.
function assignLanes(spans) {
  const lanes = new Map();
  for (const span of [...spans].sort((a, b) => a.start - b.start)) {
    const ends = lanes.get(span.worker) ?? [];
    const free = ends.findIndex((end) => end <= span.start);
    span.lane = free < 0 ? ends.length : free;
    ends[span.lane] = span.end;
    lanes.set(span.worker, ends);
  }
  return new Map([...lanes].map(([worker, ends]) => [worker, ends.length]).sort());
}
