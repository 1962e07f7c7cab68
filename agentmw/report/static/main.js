// The part of the address after # names a page, and after ? what it shows.

function prepare(run, index, reward) {
  Object.assign(run, { index, reward: run.rewards[reward], day: date(run.started).slice(0, 10) });
  run.outcome = outcomeOf(run);
  run.success = run.reward == null ? null : Number(run.reward > 0);
  if (run.rollout) Object.assign(run, { reward: run.rewards.reward, step: stepOf(run) });
  const labels = [run.tools, run.tags, run.has, run.metadata.map(([, value]) => value)];
  run.words = [run.task, run.request, run.outcome, run.status, run.policy, ...labels.flat()].join(" ").toLowerCase();
}

function pagesOf({ runs, adapters, comparisons }) {
  const pages = new Map([["overview", overviewPage]]);
  if (runs.length) pages.set("runs", runsPage);
  if (runs.some((run) => run.has.some((mark) => mark in SEARCHES))) pages.set("searches", searchesPage);
  if (adapters.length) pages.set("training", trainingPage);
  if (comparisons.length) pages.set("comparisons", comparisonsPage);
  if (!runs.length && pages.size > 1) pages.delete("overview");
  return pages;
}

async function main() {
  const summary = await unpack("summary");
  summary.runs.forEach((run, index) => prepare(run, index, summary.overview.reward));
  const pages = pagesOf(summary);
  document.title = `${summary.title || "Report"} · agentmw`;
  document.getElementById("store").textContent = [summary.title, `${date(summary.written)} UTC`].filter(Boolean).join(" · ");
  const [nav, view] = ["nav", "main"].map((tag) => document.querySelector(tag));

  async function show() {
    const { hash } = location;
    delete view.dataset.shown;
    const [, name, query] = hash.match(/^#?([^?/]*)(.*)/s);
    const asked = new URLSearchParams(query);
    const current = name === "run" ? "runs" : pages.has(name) ? name : pages.keys().next().value;
    const parts = await (name === "run" ? runPage(summary, asked.get("id")) : pages.get(current)(summary, asked));
    if (hash !== location.hash) return;
    const link = (key) => el("a", { href: `#${key}`, ariaCurrent: key === current ? "page" : null }, key[0].toUpperCase() + key.slice(1));
    nav.replaceChildren(...[...pages.keys()].map(link));
    view.querySelectorAll(".chart").forEach((element) => Plotly.purge(element));
    view.replaceChildren(...parts.flat(Infinity).filter(Boolean));
    scrollTo(0, 0);
    await drawCharts(view);
    view.dataset.shown = hash;
  }

  addEventListener("hashchange", show);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show); // A chart has its colours drawn in.
  await show();
}

main();
