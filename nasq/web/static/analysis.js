// What the charts of a job work out from its trials. Pure. A `sign` is 1 where lower is better, and else -1.
"use strict";

const signOf = (goal) => (goal === "minimize" ? 1 : -1);

const metricOf = (trial, name) => trial.metrics.find(([each]) => each === name)?.[1];

// The items that are better than all before them.
function records(items, score) {
  let best = Infinity;
  return items.filter((item) => score(item) < best && ((best = score(item)), true));
}

// The items that no other beats on one score without losing on the other, by the first score.
function paretoFront(items, first, second) {
  return records([...items].sort((a, b) => first(a) - first(b) || second(a) - second(b)), second);
}

// At most `most` items, evenly spaced, with the last.
function thinned(items, most) {
  const stride = Math.ceil(items.length / most);
  return items.filter((_, index) => (items.length - 1 - index) % stride === 0);
}

// About `most` trials. They are chosen by id, so they stay between drawings, and keep in step with no grid.
const sampled = (trials, most) => trials.filter((trial) => (trial.id * 0.6180339887) % 1 < most / trials.length);

// Gives each span the first lane of its worker that is free at its start. Returns the lanes by worker.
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
