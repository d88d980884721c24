// The two tables of a job's page: the leaderboard and the importance of each decision.
"use strict";

const ROWS = { first: 10, more: 50 };

function leaderboardColumns(job) {
  const metric = (name) => ({ key: `metric ${name}`, name, of: (trial) => metricOf(trial, name), first: signOf(goalOf(name, job.goals)) });
  return [
    { key: "id", name: "Trial", of: (trial) => trial.id, show: (trial) => trialLink(job, trial, `trial ${trial.id}`) },
    { key: "stage", name: "Stage", of: (trial) => trial.stage, show: stageOf },
    {
      key: "state", name: "State", of: stateOf,
      show: (trial) => element("span", { class: `state ${trial.state}` }, stateOf(trial)),
    },
    { ...metric(job.metric), of: (trial) => trial.value },
    ...otherMetrics(job).map(metric),
    { key: "seconds", name: "Seconds", of: (trial) => trial.seconds },
    { key: "architecture", name: "Architecture", of: (trial) => trial.architecture, show: withReason, kind: "long" },
  ];
}

const stateOf = (trial) => (trial.suspended ? "suspended" : trial.state);

const stageOf = (trial) => [
  trial.source ? `train of ${trial.source}` : trial.stage,
  trial.baseline && "baseline",
  trial.replicate && `repeat ${trial.replicate}`,
  trial.version > 1 && `version ${trial.version}`,
].filter(Boolean).join(", ");

const trialLink = (job, trial, text = `${trial.stage} trial ${trial.id}`) =>
  (job.links ? element("a", { href: job.links + trial.id }, text) : text);

const withReason = (trial) =>
  element("div", {}, element("div", { class: "reason" }, trial.reason ?? ""), trial.architecture);

// Return a comparator on the value that `of` gives. Missing values come last in either direction.
function comparing(of, direction) {
  return (a, b) => {
    const [one, other] = [of(a), of(b)];
    if (one == null || other == null) return (one == null) - (other == null);
    return direction * ((one > other) - (one < other));
  };
}

// Until the reader sorts by a column, the server decides the order: its best trial, then the rest by group and score.
function leaderboardOrder(job, column, direction) {
  const byScore = comparing((trial) => trial.score, 1);
  const byVersion = (a, b) => (a.group === 0 ? b.version - a.version : 0);
  const serverOrder = (a, b) => (b.id === job.best) - (a.id === job.best) || a.group - b.group || byVersion(a, b) || byScore(a, b);
  const first = column ? comparing(column.of, direction) : serverOrder;
  return (a, b) => first(a, b) || (a.completion ?? a.id) - (b.completion ?? b.id);
}

function drawLeaderboard(section, job) {
  const filter = (name, any, values) => {
    const chosen = choose($(`[name=${name}]`, section), [any, ...values]);
    return (trial) => chosen === any || trial[name] === chosen;
  };
  const trials = job.trials.filter(filter("stage", "all stages", ["measure", "search", "train"]))
    .filter(filter("state", "any state", $("[name=state]", section).dataset.states.split(" ")));
  const columns = leaderboardColumns(job);
  const sorted = columns.find(({ key }) => key === view.get("leaderboard.sort"));
  const direction = view.get("leaderboard.order") === "descending" ? -1 : 1;
  const shown = trials.sort(leaderboardOrder(job, sorted, direction)).slice(0, Number(view.get("leaderboard.rows")) || ROWS.first);

  const order = (sign) => (sign > 0 ? "ascending" : "descending");
  const heading = (column) => element("th", { "data-key": column.key, "aria-sort": column === sorted ? order(direction) : null },
    element("button", { title: column.name, value: order(column === sorted ? -direction : column.first ?? 1) }, column.name));
  const cell = (trial, { name, show, of, kind }) =>
    element("td", { class: kind, "data-label": show ? null : name }, ...[show ? show(trial) : asNumber(of(trial))].filter(Boolean));
  patch($("table", section), [
    ...(shown.length ? [element("tr", { class: "sorts" }, ...columns.map(heading))] : []),
    ...shown.map((trial) => element("tr", { "data-key": trial.id }, ...columns.map((column) => cell(trial, column)))),
  ]);
  patch($(".note", section), [new Text(shown.length ? `${shown.length} of ${asNumber(trials.length)} trials` : "No trials.")]);
  $("[name=more]", section).hidden = shown.length === trials.length;
  section.onclick = ({ target }) => {
    if (target.name === "more") {
      view.set("leaderboard.rows", shown.length + ROWS.more);
    } else if (target.matches("th button")) {
      view.set("leaderboard.sort", target.parentNode.dataset.key);
      view.set("leaderboard.order", target.value);
    } else {
      return;
    }
    drawLeaderboard(section, job);
  };
}

function drawDecisions(section, job) {
  const shown = job.decisions;
  const most = Math.max(shown[0]?.share ?? 0, 0.1);
  const row = ({ decision, share, best }) => element("tr", {},
    element("td", { class: "text" }, decision),
    element("td", {}, element("progress", { max: most, value: share }), ` ${Math.round(100 * share)}%`),
    element("td", { class: "text" }, best));
  const headings = ["Decision", "Explains", "Best at"].map((name) => element("th", {}, name));
  patch($("table", section), shown.length ? [element("tr", {}, ...headings), ...shown.map(row)] : []);
  $(".note", section).textContent = shown.length
    ? "The share of the search trials' ranking that each explains. Other decisions do not stand out from chance."
    : "No decision stands out from chance. This needs at least 10 search trials with values.";
}
