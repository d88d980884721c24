// A job's page. Stores the data from the server, and redraws a stale section once it is in view and its pause is over.
"use strict";

{
  const CREDIT_MS = 60000;
  const LONGEST_PAUSE_MS = 30000;
  const { job: id, trials: links } = $("#summary").dataset;
  const job = { id, links, get metric() { return this.objectives[0]; } };

  const openTrial = links && ((id) => location.assign(links + id));
  const charted = (chart) => (section) => plot(section, chart(section, job), openTrial);
  const sections = Object.entries({
    winner: (section) => drawChoice(section, job),
    front: (section) => drawFront(section, job),
    progress: charted(progressChart),
    leaderboard: (section) => drawLeaderboard(section, job),
    curves: charted(curvesChart),
    stages: charted(stagesChart),
    tradeoff: charted(tradeoffChart),
    decisions: (section) => drawDecisions(section, job),
    timeline: charted(timelineChart),
  }).map(([id, draw]) => ({ node: document.getElementById(id), draw, pausedUntil: -Infinity })).filter(({ node }) => node);

  const draw = (section) => {
    const began = performance.now();
    section.draw(section.node);
    section.isStale = false;
    // Up to CREDIT_MS of idle time counts towards the pause, so that a change after a quiet period shows at once.
    const pauseStart = Math.max(section.pausedUntil, began - CREDIT_MS);
    section.pausedUntil = Math.min(pauseStart + (performance.now() - began) * PAUSE_FACTOR, began + LONGEST_PAUSE_MS);
  };

  const drawDueSections = () => {
    for (const section of sections) {
      if (section.isStale && section.isInView && performance.now() >= section.pausedUntil) draw(section);
    }
  };

  const storePart = (name, part) => {
    if (name.startsWith("round-")) {
      job.rounds[part.number] = part;
    } else if (/^\d/.test(name)) {
      job.trials[part.id] = part;
      if (part.completion) job.completed[part.completion] = part;
      if (part.source && !part.replicate && !(job.children[part.source]?.id > part.id)) job.children[part.source] = part;
      for (const [each] of part.metrics) job.metrics.add(each);
    } else {
      job[name] = part;
    }
  };

  document.addEventListener("parts", ({ detail: parts }) => {
    const [isFirst, entries] = [!job.now, Object.entries(parts)];
    if (parts.epoch) { // the server has a new feed, and sends every part again
      // By id, by completion, by the id of the search trial that was promoted, and by number.
      Object.assign(job, { trials: [], completed: [], children: [], rounds: [], metrics: new Set() });
    }
    for (const [name, part] of entries) storePart(name, part);
    for (const section of sections) {
      section.isStale ||= entries.some(([name]) => name !== "now" || section.node.id === "timeline");
      if (isFirst) draw(section);
    }
    drawDueSections();
  });

  for (const section of sections) {
    const dependent = section.node.id === "winner" ? ["front", "tradeoff"] : [];
    section.node.addEventListener("input", () => [section, ...sections.filter(({ node }) => dependent.includes(node.id))].forEach(draw));
    new IntersectionObserver((changes) => {
      section.isInView = changes.at(-1).isIntersecting;
      drawDueSections();
    }).observe(section.node);
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => sections.forEach(draw));
}
