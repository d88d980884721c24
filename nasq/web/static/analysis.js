// Pure functions that compute a job's chart data from its trials. A `sign` is 1 if lower is better, and else -1.
"use strict";

const signOf = (goal) => (goal === "minimize" ? 1 : -1);

const metricOf = (trial, name) => trial.metrics.find(([each]) => each === name)?.[1];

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
