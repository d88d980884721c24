// The two tables of a job's page: the leaderboard and the importance of each decision.
"use strict";

const LEADERBOARD = { rows: 10, metrics: 5, sort: null };

function leaderboardColumns(job) {
  const seconds = (trial) => {
    const [, start, end] = trial.spans.at(-1) ?? [];
    return end && Math.round((end - start) / 100) / 10;
  };
  const others = [...job.metrics].filter((name) => name !== job.metric).slice(0, LEADERBOARD.metrics);
  return [
    { key: "id", name: "Trial", of: (trial) => trial.id, show: (trial) => trialLink(job, trial.id) },
    { key: "stage", name: "Stage", of: (trial) => trial.stage, show: stageOf },
    {
      key: "state", name: "State", of: (trial) => trial.state,
      show: (trial) => element("span", { className: `state ${trial.state}` }, trial.state),
    },
    { key: "value", name: job.metric, of: (trial) => trial.value, first: job.sign },
    ...others.map((name) => ({ key: `metric ${name}`, name, of: (trial) => metricOf(trial, name) })),
    { key: "seconds", name: "Seconds", of: seconds },
    { key: "architecture", name: "Architecture", of: (trial) => trial.architecture, show: withReason, className: "long" },
  ];
}

const stageOf = (trial) => (trial.source ? `train of ${trial.source}` : trial.stage);

const trialLink = (job, id) => (job.links ? element("a", { href: job.links + id }, id) : String(id));

const withReason = (trial) =>
  element("div", {}, trial.architecture, element("div", { className: "reason" }, trial.reason ?? ""));

// Return a comparator on the value that `of` gives. Missing values come last in either direction.
function comparing(of, direction) {
  return (a, b) => {
    const [one, other] = [of(a), of(b)];
    if (one == null || other == null) return (one == null) - (other == null);
    return direction * ((one > other) - (one < other));
  };
}

// Until the user sorts by a column, the server decides the order: its best trial, then the rest by group and score.
function leaderboardOrder(job, columns) {
  const column = columns.find((each) => each.key === LEADERBOARD.sort?.key);
  const byScore = comparing((trial) => trial.score, 1);
  const serverOrder = (a, b) => (b.id === job.best) - (a.id === job.best) || a.group - b.group || byScore(a, b);
  const first = column ? comparing(column.of, LEADERBOARD.sort.direction) : serverOrder;
  return (a, b) => first(a, b) || (a.completion ?? a.id) - (b.completion ?? b.id);
}

function drawLeaderboard(section, job) {
  const [stage, state] = ["stage", "state"].map((name) => $(`[name=${name}]`, section).value);
  const columns = leaderboardColumns(job);
  const matching = job.trials.filter((trial) => trial && (!stage || trial.stage === stage) && (!state || trial.state === state));
  const shown = matching.sort(leaderboardOrder(job, columns)).slice(0, LEADERBOARD.rows);
  const heading = (column) => {
    const { key, direction } = LEADERBOARD.sort ?? {};
    const onclick = () => {
      LEADERBOARD.sort = { key: column.key, direction: key === column.key ? -direction : column.first ?? 1 };
      drawLeaderboard(section, job);
      $("[aria-sort] button", section).focus();
    };
    const ariaSort = key !== column.key ? null : direction > 0 ? "ascending" : "descending";
    return element("th", { ariaSort }, element("button", { onclick, title: column.name }, column.name));
  };
  const cell = (trial, { show, of, className = "" }) => element("td", { className }, show ? show(trial) : asNumber(of(trial)));
  $("table", section).replaceChildren(
    ...(shown.length ? [element("tr", {}, ...columns.map(heading))] : []),
    ...shown.map((trial) => element("tr", {}, ...columns.map((column) => cell(trial, column)))),
  );
  $(".note", section).textContent = shown.length ? `${shown.length} of ${matching.length.toLocaleString("en")} trials` : "No trials.";
  Object.assign($("[name=more]", section), {
    hidden: shown.length === matching.length,
    onclick: () => { LEADERBOARD.rows += 50; drawLeaderboard(section, job); },
  });
}

function drawDecisions(section, job) {
  const shown = job.decisions;
  const most = Math.max(shown[0]?.share ?? 0, 0.1);
  const row = ({ decision, share, best }) => element("tr", {},
    element("td", { className: "text" }, decision),
    element("td", {}, element("progress", { max: most, value: share }), ` ${Math.round(100 * share)}%`),
    element("td", { className: "text" }, best));
  const headings = ["Decision", "Explains", "Best at"].map((name) => element("th", {}, name));
  $("table", section).replaceChildren(...(shown.length ? [element("tr", {}, ...headings), ...shown.map(row)] : []));
  $(".note", section).textContent = shown.length
    ? "The share of the search trials' ranking that each explains. Other decisions do not stand out from chance."
    : "No decision stands out from chance. This needs at least 10 search trials with values.";
}
