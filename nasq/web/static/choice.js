// The choice of a model within the reader's limits, and the table of the Pareto front.
"use strict";

const succeeded = (job, stage) => job.trials.filter((trial) => trial?.stage === stage && trial.state === "succeeded");

const otherMetrics = (job) => [...new Set([...job.objectives, ...job.metrics])].slice(1);

// Return the metric that most likely is a model's cost.
const costMetric = (job) =>
  job.objectives[1] ?? otherMetrics(job).find((name) => /param|latency|flops|size/i.test(name)) ?? otherMetrics(job)[0];

// Fill the controls of the limits, and return those that the reader has set. A `value` is NaN if its `text` is no number.
function readLimits(job) {
  return [...document.querySelectorAll("#winner .limit")].flatMap((row, index) => {
    const name = choose($("select", row), otherMetrics(job), job.objectives[index + 1] ?? costMetric(job));
    const [sign, input] = [signOf(goalOf(name, job.goals)), $("input", row)];
    row.hidden = !name;
    $("span", row).textContent = sign > 0 ? "at most" : "at least";
    if (input !== document.activeElement) input.value = view.get(nameInView(input)) ?? "";
    const text = input.value.trim();
    return name && text ? [{ name, sign, text, value: typedNumber(text) }] : [];
  });
}

const finalistOf = (job, trial) => job.finalists.find(({ trials }) => trials.includes(trial.id));

// Return a metric's mean over the seeds of a finalist's trial, or any other trial's own value.
function meanOf(job, trial, name) {
  const ids = finalistOf(job, trial)?.trials ?? [trial.id];
  return ids.length > 1 ? ids.reduce((sum, id) => sum + metricOf(job.trials[id], name), 0) / ids.length : metricOf(trial, name);
}

const meets = (job, limits) => (trial) =>
  limits.every(({ name, sign, value }) => [metricOf(trial, name), meanOf(job, trial, name)].every((each) => sign * each <= sign * value));

// Return a stage's succeeded trials, the best first, as `best_within` in client/choice.py orders them.
function ranked(job, stage) {
  const orders = job.objectives.map((name) => comparing((trial) => metricOf(trial, name), signOf(goalOf(name, job.goals))));
  const byObjectives = (a, b) => orders.reduce((order, next) => order || next(a, b), 0);
  const byVersion = (a, b) => (stage === "train" ? b.version - a.version : 0);
  const byFinalist = comparing((trial) => finalistOf(job, trial) && job.finalists.indexOf(finalistOf(job, trial)), 1);
  return succeeded(job, stage).sort((a, b) => byFinalist(a, b) || byVersion(a, b) || byObjectives(a, b) || (a.completion ?? a.id) - (b.completion ?? b.id));
}

// Return the best train trial within the limits, or the best such search trial if none was trained.
function chosenTrial(job, limits) {
  if (!limits.length) return job.trials[job.best];
  const trained = ranked(job, "train");
  return (trained.length ? trained : ranked(job, "search")).find(meets(job, limits));
}

const paragraph = (kind, ...children) => element("p", { class: kind }, ...children);

const command = (purpose, line) => paragraph("command", `${purpose}: `, element("code", {}, `nasq ${line}`));

function drawChoice(section, job) {
  const limits = readLimits(job);
  const unread = limits.find(({ value }) => Number.isNaN(value));
  const chosen = chosenTrial(job, limits);
  let content;
  if (unread) content = [paragraph("reason", `"${unread.text}" is not a number. Write it as 2.5, 20000 or 1e6.`)];
  else if (!job.best) content = [paragraph("empty", "No trial has succeeded.")];
  else content = [...(chosen ? describeChosen(job, chosen, limits) : describeNone(job, limits)), ...suggestPromotion(job, limits)];
  patch($(".choice", section), content);
}

function describeChosen(job, trial, limits) {
  const costs = [...new Set([...job.objectives.slice(1), ...limits.map(({ name }) => name)])];
  const figure = element("span", { class: "figure" }, asNumber(trial.value));
  return [
    paragraph(null, figure, ` ${job.metric}`, ...costs.map((name) => `, ${asNumber(metricOf(trial, name))} ${name}`), ", by ", trialLink(job, trial)),
    ...describeSeeds(finalistOf(job, trial)),
    paragraph("clamp", trial.architecture),
    ...(hasFiles(job, trial) ? offerFiles(job, trial) : describeDiscarded(job, limits)),
    ...(trial.stage === "search" ? [paragraph("note", "No train trial has succeeded, so this one had only the search's training.")] : []),
  ];
}

function describeSeeds(finalist) {
  if (!(finalist?.trials.length > 1)) return [];
  return [paragraph(null, `That is one of ${finalist.trials.length} seeds. Expect their mean, `, element("b", {}, asNumber(finalist.mean)), ".")];
}

const hasFiles = (job, trial) => trial.stage !== "search" || !job.kept || job.kept.includes(trial.id) || Boolean(job.children[trial.id]);

const offerFiles = (job, trial) => [
  ...(job.links ? [paragraph(null, element("a", { class: "button", href: `${job.links}${trial.id}#files` }, "Show its files"))] : []),
  command("Download it", `download ${job.id} winner --trial ${trial.id}`),
];

function describeDiscarded(job, limits) {
  const warning = paragraph("reason", "Its files were not kept, since it is not among the best search trials. A job keeps the best model of each size if the size is one of its objectives.");
  const other = ranked(job, "search").find((trial) => meets(job, limits)(trial) && hasFiles(job, trial));
  if (!other) return [warning];
  return [warning, paragraph(null, "Within the limits, the best with files is ", trialLink(job, other), "."), ...offerFiles(job, other)];
}

function describeNone(job, limits) {
  const { stage } = job.trials[job.best];
  const nearest = limits.flatMap(({ name, sign }) => {
    const values = succeeded(job, stage).map((trial) => metricOf(trial, name)).filter(Number.isFinite);
    const best = values.reduce((one, other) => (sign * other < sign * one ? other : one), values[0]);
    return values.length ? ` The ${sign > 0 ? "lowest" : "highest"} ${name} is ${asNumber(best)}.` : ` None has reported ${name}.`;
  });
  return [paragraph("reason", `No ${stage} trial is within the limits.`, ...nearest)];
}

// Name the best search trial within the limits, unless it has been trained.
function suggestPromotion(job, limits) {
  const best = limits.length && job.trials[job.best].stage === "train" && ranked(job, "search").find(meets(job, limits));
  const child = best && job.children[best.id];
  if (!best || child?.state === "succeeded") return [];
  const about = paragraph(null, "Within the limits, the search's best is ", trialLink(job, best), ".");
  if (["queued", "running"].includes(child?.state)) return [about, paragraph(null, "It is being trained as ", trialLink(job, child), ".")];
  return [about, command("Train it fully", `promote ${job.id} ${best.id}`)];
}

function drawFront(section, job) {
  const limits = readLimits(job);
  const [front, chosen] = [job.front.map((id) => job.trials[id]), chosenTrial(job, limits)];
  const row = (trial) => element("tr", { "data-key": trial.id, class: trial === chosen ? "chosen" : meets(job, limits)(trial) ? null : "outside" },
    element("td", {}, trialLink(job, trial)),
    ...job.objectives.map((name) => element("td", { "data-label": name }, asNumber(meanOf(job, trial, name)))));
  const headings = element("tr", {}, ...["Trial", ...job.objectives].map((name) => element("th", {}, name)));
  patch($("table", section), front.length ? [headings, ...thinned(front, MOST.points).map(row)] : []);
  const note = front.length ? `No other ${front[0].stage} trial is better in one objective and as good in the rest.` : "No trial has succeeded.";
  patch($(".note", section), [new Text(note)]);
}
