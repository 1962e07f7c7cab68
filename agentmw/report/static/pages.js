// The pages. The part of the address after # names one.

const PAGE_SIZE = 50;
const list = { filter: "", sort: "started", descending: true, page: 0 };
const runLink = (run) => el("a", { href: `#run/${run.index}` }, run.task || run.id);

function overviewPage({ overview, runs, tools, gate }) {
  const { input, output } = overview.tokens;
  return [
    tiles([
      ["runs", number(overview.runs)],
      [overview.model_labelled_runs ? "success (model-labelled)" : "success", percent(overview.success)],
      ["model calls", number(overview.rounds)],
      ["actions", number(overview.tool_calls)],
      ["calls that chunks would save", number(overview.rounds_saved)],
      ["tokens", number(input == null && output == null ? null : input + output)],
    ]),
    grid(
      card("Model calls in a run", histogram(runs.map((run) => run.rounds), "model calls")),
      overview.seconds.run && card("Time of a run", histogram(runs.map((run) => run.seconds), "seconds")),
      tools.length > 0 && card("Most used tools", bars(tools, "calls")),
    ),
    grid(
      runs.some((run) => run.policy) && card("By policy version", versionsTable(runs)),
      gate.length > 0 && card("The gate", gateTable(gate)),
      overview.failing_tools.length > 0 &&
        card("Failing tools", table(["Tool", "Failures", "Calls", "Example"], overview.failing_tools.map((each) => [each.tool, number(each.failures), number(each.calls), each.example]))),
      card("What these runs can teach", table(["Objective", ""], overview.objectives.map((each) => [each.objective, each.supported ? el("span.good", {}, "yes") : el("span.faint", {}, each.reason)]))),
    ),
  ];
}

function versionsTable(runs) {
  const groups = [...Map.groupBy(runs, (run) => run.policy)].slice(-20);
  const known = (own, key) => own.map((run) => run[key]).filter((value) => value != null);
  const rows = groups.map(([policy, own]) => [
    policy || "none",
    number(own.length),
    percent(mean(known(own, "reward").map((reward) => Number(reward > 0)))),
    number(mean(known(own, "rounds")), 1),
    number(mean(known(own, "seconds"))),
  ]);
  return table(["Version", "Runs", "Success", "Rounds", "Seconds"], rows);
}

function gateTable(counts) {
  const total = (rows) => rows.reduce((sum, row) => sum + row[3], 0);
  const groups = Map.groupBy(counts, ([decision, shadow]) => (shadow ? `${decision}, in shadow` : decision));
  const rows = [...groups].map(([name, own]) => {
    const checked = total(own.filter((row) => row[2] != null));
    return [name, number(total(own)), percent(total(own) / total(counts)), percent(checked ? total(own.filter((row) => row[2])) / checked : null)];
  });
  return table(["Decision", "Turns", "Share", "The model agreed"], rows);
}

function runsPage({ runs }) {
  const columns = ["task", "started", "status", "reward", "rounds", "actions", "failures", "tokens", "seconds", "policy", "has"];
  const [body, position] = [el("div"), el("span.faint")];
  const cell = (run, key) => (key === "task" ? runLink(run) : key === "started" ? date(run.started) : typeof run[key] === "string" ? run[key] : number(run[key]));

  function update(change) {
    Object.assign(list, { page: 0 }, change);
    const words = list.filter.toLowerCase().split(/\s+/);
    const found = runs.filter((run) => words.every((word) => run.words.includes(word)));
    const value = (run) => run[list.sort] ?? -Infinity;
    found.sort((a, b) => (list.descending ? -1 : 1) * (value(a) < value(b) ? -1 : value(a) > value(b) ? 1 : a.index - b.index));
    const pages = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    list.page = Math.min(Math.max(0, list.page), pages - 1);
    position.textContent = `${counted(found.length, "run")}, page ${list.page + 1} of ${pages}`;
    const heading = (key) =>
      el("button", { onclick: () => update({ sort: key, descending: key !== list.sort || !list.descending }) }, key, key === list.sort && (list.descending ? " ↓" : " ↑"));
    const shown = found.slice(list.page * PAGE_SIZE, (list.page + 1) * PAGE_SIZE);
    body.replaceChildren(table(columns.map(heading), shown.map((run) => columns.map((key) => cell(run, key)))));
  }

  update({ page: list.page });
  const placeholder = "Filter by task, id, status, policy or what a run has";
  const filter = el("input", { type: "search", placeholder, ariaLabel: placeholder, value: list.filter, oninput: () => update({ filter: filter.value }) });
  const turn = (label, by) => el("button", { onclick: () => update({ page: list.page + by }) }, label);
  return [el("section.card", {}, el("div.controls", {}, filter, position, turn("Previous", -1), turn("Next", 1)), body)];
}

async function searchesPage(summary) {
  const { frontier, block } = summary;
  const latest = summary.runs.filter((run) => run.has.includes("attempts")).slice(-3).reverse();
  const series = frontier?.policies.map(({ name, points }) => ({
    name,
    x: points.map((point) => point.calls),
    y: points.map((point) => point.quality),
    text: points.map((point) => `dial ${point.dial}`),
    marker: { size: 9 },
  }));
  const trees = latest.map(async (run) => {
    const { trees } = (await unpack(`block-${Math.floor(run.index / block)}`))[run.index % block];
    return trees.filter((found) => found.kind === "attempts").slice(-1).map((found) => card(["Discovery tree of ", runLink(run)], note(TREES.attempts[1]), tree(found)));
  });
  return [
    frontier &&
      card(
        "Quality against calls",
        note(`Each policy is replayed at each dial on the latest ${counted(frontier.worlds, "tree")}. A policy that was evolved on these is flattered.`),
        lines(series, axis("attempts", { rangemode: "tozero" }), axis("share of the best gain", { tickformat: ".1%" }), 340),
      ),
    await Promise.all(trees),
  ];
}

const CURVES = {
  loss: ["loss", "held_out_loss"],
  success: ["success", "held_out_success"],
  rounds: ["rounds", "held_out_rounds"],
  "actions a round": ["chunk", "held_out_chunk"],
  "gradient norm": ["gradient_norm"],
};

function trainingPage({ adapters }) {
  return adapters.map(({ name, version, method, base_model: base, metrics, calibration }) => {
    const curves = Object.entries(CURVES).map(([title, keys]) => {
      const series = keys.map((key) => {
        const rows = metrics.filter((row) => row[key] != null);
        return { name: key.replaceAll("_", " "), x: rows.map((row) => row.step), y: rows.map((row) => row[key]) };
      });
      return series.some(({ x }) => x.length) && card(title[0].toUpperCase() + title.slice(1), lines(series.filter(({ x }) => x.length), axis("step"), axis(title)));
    });
    const heading = el("div", {}, el("h1", {}, name), note([method, base, version].filter(Boolean).join(" · ")));
    return [heading, grid(curves, calibration && calibrationCard(calibration))];
  });
}

function calibrationCard({ curve, closed, threshold, taken, agreement, error, tasks }) {
  const rows = curve.filter((row) => row.taken);
  const series = [{ name: "thresholds", x: rows.map((row) => row.taken), y: rows.map((row) => row.agreement), text: rows.map((row) => `above ${row.threshold}`) }];
  if (!closed) series.push({ name: "chosen", x: [taken], y: [agreement], mode: "markers", marker: { size: 13 } });
  const verdict = closed ?? `Above ${number(threshold, 4)}, for an error in at most ${percent(error)} of tasks. From ${counted(tasks, "held-out task")}.`;
  return card("Calibration", note(verdict), lines(series, axis("turns taken", { tickformat: ".0%" }), axis("agreement", { tickformat: ".1%" })));
}

function comparisonsPage({ comparisons }) {
  return comparisons.map(({ baseline, candidate, figures, measure, margin, passed, verdict, tasks, compared_at: when }) => {
    const rows = Object.entries(figures).map(([name, figure]) => {
      const shown = name === measure ? percent : number;
      return [name, shown(figure.baseline), shown(figure.candidate), signed(shown(figure.difference)), figure.interval.map((end) => signed(shown(end))).join(" to ")];
    });
    return card(
      `${candidate.name} against ${baseline.name}`,
      el("p", {}, el(passed ? "b.good" : "b.bad", {}, passed ? "Passed. " : "Not passed. "), verdict),
      note(`${counted(tasks, "task")}, ${date(when)}.${measure === "agreement" ? " Agreement is with the logged replies. It is not success." : ""}`),
      table(["Mean of a task", "Baseline", "Candidate", "Difference", "95% interval"], rows),
      interval(figures[measure], margin),
    );
  });
}

async function main() {
  const summary = await unpack("summary");
  summary.runs.forEach((run, index) => {
    const words = [run.id, run.task, run.status, run.policy, run.has].join(" ").toLowerCase();
    Object.assign(run, { index, words, reward: run.rewards[summary.overview.reward] });
  });
  const pages = new Map([["overview", overviewPage], ["runs", runsPage]]);
  if (summary.runs.some((run) => run.has.includes("attempts"))) pages.set("searches", searchesPage);
  if (summary.adapters.length) pages.set("training", trainingPage);
  if (summary.comparisons.length) pages.set("comparisons", comparisonsPage);
  document.title = `${summary.title} · agentmw`;
  document.getElementById("store").textContent = `${summary.title} · ${date(summary.written)}`;
  const [nav, view] = ["nav", "main"].map((tag) => document.querySelector(tag));

  async function show() {
    const { hash } = location;
    const [name, index] = hash.slice(1).split("/");
    const current = name === "run" ? "runs" : pages.has(name) ? name : "overview";
    const parts = await (name === "run" ? runPage(summary, Number(index)) : pages.get(current)(summary));
    if (hash !== location.hash) return;
    const link = (key) => el("a", { href: `#${key}`, ariaCurrent: key === current ? "page" : null }, key[0].toUpperCase() + key.slice(1));
    nav.replaceChildren(...[...pages.keys()].map(link));
    view.querySelectorAll(".chart").forEach(Plotly.purge);
    view.replaceChildren(...parts.flat(Infinity).filter(Boolean));
    scrollTo(0, 0);
    await drawCharts(view);
    view.dataset.shown = hash;
  }

  addEventListener("hashchange", show);
  await show();
}

main();
