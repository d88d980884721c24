// A job's page: keeping its parts, and redrawing each section when it is in view and has had its rest.
"use strict";

{
  const CREDIT_MS = 60000;
  const LONGEST_REST_MS = 30000;
  const { metric, goal, trials: links } = $("#summary").dataset;
  const job = { metric: JSON.parse(metric), goal, links, sign: signOf(goal) };

  const openTrial = links && ((id) => location.assign(links + id));
  const charted = (chart) => (section) => plot(section, chart(section, job), openTrial);
  const sections = Object.entries({
    progress: charted(progressChart),
    leaderboard: (section) => drawLeaderboard(section, job),
    curves: charted(curvesChart),
    stages: charted(stagesChart),
    tradeoff: charted(tradeoffChart),
    decisions: (section) => drawDecisions(section, job),
    timeline: charted(timelineChart),
  }).map(([id, draw]) => ({ node: document.getElementById(id), draw, restsUntil: -Infinity }));

  const draw = (section) => {
    const began = performance.now();
    section.draw(section.node);
    section.isStale = false;
    // Quiet times earn some credit, so that a change after one shows at once.
    const rested = Math.max(section.restsUntil, began - CREDIT_MS);
    section.restsUntil = Math.min(rested + (performance.now() - began) * REST, began + LONGEST_REST_MS);
  };

  const drawThoseDue = () => {
    for (const section of sections) {
      if (section.isStale && section.isInView && performance.now() >= section.restsUntil) draw(section);
    }
  };

  const keep = (name, part) => {
    if (name.startsWith("round-")) {
      job.rounds[part.number] = part;
    } else if (/^\d/.test(name)) {
      job.trials[part.id] = part;
      if (part.completion) job.completed[part.completion] = part;
      for (const [each] of part.metrics) job.metrics.add(each);
    } else {
      job[name] = part;
    }
  };

  document.addEventListener("parts", ({ detail: parts }) => {
    const [isFirst, entries] = [!job.now, Object.entries(parts)];
    if (parts.epoch) { // the server has started afresh, and sends every part
      Object.assign(job, { trials: [], completed: [], rounds: [], metrics: new Set() }); // by id, completion and number
    }
    for (const [name, part] of entries) keep(name, part);
    for (const section of sections) {
      section.isStale ||= entries.some(([name]) => name !== "now" || section.node.id === "timeline");
      if (isFirst) draw(section);
    }
    drawThoseDue();
  });

  for (const section of sections) {
    section.node.addEventListener("change", () => draw(section));
    new IntersectionObserver((changes) => {
      section.isInView = changes.at(-1).isIntersecting;
      drawThoseDue();
    }).observe(section.node);
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => sections.forEach(draw));
}
