// What was made of the runs: exploration policies, training curves and verdicts.

const SYMBOLS = ["square", "circle", "triangle-up", "diamond", "star"];
const SEARCHES = { search: "actions", attempts: "attempts" };

async function searchesPage(summary) {
  const { searches, runs } = summary;
  const trees = Object.entries(SEARCHES).map(async ([mark, kind]) => {
    const own = runs.filter((run) => run.has.includes(mark));
    const cards = own.slice(-3).reverse().map(async (run) => {
      const found = (await detailOf(summary, run)).trees.findLast((each) => each.kind === kind);
      return found && treeCard(found, " of ", runLink(run));
    });
    return [await Promise.all(cards), own.length > 3 && note(listLink({ has: mark }, `All ${counted(own.length, "conversation")} with such a tree`))];
  });
  return [searches && [winnerCard(searches), ranCard(searches), frontierCard(searches)], await Promise.all(trees)];
}

function winnerCard({ policies, floor, worlds, full }) {
  const ranked = policies.toSorted((a, b) => b.reaches - a.reaches || (a.reaches ? b.saved - a.saved : b.quality - a.quality));
  const [best, second] = ranked;
  const lead = second.reaches && ` The next is ${second.name}, which saves ${percent(second.saved)}.`;
  const verdict =
    best.reaches && best.saved > 0
      ? [el("b.good", {}, el("bdi", {}, best.name), " wins. "), `It saves ${percent(best.saved)} of the attempts, and finds ${percent(best.quality)} of the best gain.`, lead]
      : el("b", {}, `No policy saves attempts and still finds ${percent(floor)} of the best gain.`);
  const rows = ranked.map(({ name, calls, saved, quality, reaches }) => [name, number(calls, 1), percent(saved), el(reaches ? "span" : "span.bad", {}, percent(quality))]);
  return card(
    "Which policy wins",
    el("p.verdict", {}, verdict),
    !full && el("p.warning", {}, "A policy cut every tree short, so a replay understates what stopping loses and saves. Record some searches with full-grid."),
    table(["Policy", "Attempts", "Saved", "Best gain found"], rows),
    note(
      `The winner saves the most among those that find ${percent(floor)} of the best gain, replayed on the latest ${counted(worlds, full ? "full tree" : "tree")} ` +
        "with the branches in shuffled orders. Add your own with --policy. One that was evolved on these trees looks better than it is.",
    ),
  );
}

function ranCard({ ran }) {
  const rows = ran.map(({ full, searches, attempts, budget, gain }) => [
    full ? "Full grid" : "Cut short",
    number(searches),
    number(attempts, 1),
    percent(1 - attempts / budget),
    gain.toLocaleString("en", { maximumSignificantDigits: 4 }),
  ]);
  return card("The searches as they ran", table(["Kind", "Searches", "Attempts", "Saved", "Gain"], rows));
}

function frontierCard({ policies }) {
  const series = policies.map(({ name, points }, place) => ({
    name,
    x: points.map((point) => point.calls),
    y: points.map((point) => point.quality),
    text: points.map((point) => `dial ${point.dial}`),
    marker: { size: place ? 9 : 14, symbol: SYMBOLS[Math.min(place, SYMBOLS.length - 1)] }, // Others end on the full grid.
  }));
  const figure = lines(series, axis("attempts", { rangemode: "tozero" }), axis("share of the best gain", { tickformat: ".1~%" }), 340);
  return card("Quality against calls", note("Each policy at each dial, with the branches in their recorded order."), figure);
}

const CURVES = {
  loss: "Loss",
  success: "Success",
  reward: "Reward",
  rounds: "Rounds",
  chunk: "Actions a round",
  entropy: "Entropy",
  gradient_norm: "Gradient norm",
};
const FAULTS = { retries: "Retries", scored_failures: "Scored failures", dropped_rollouts: "Dropped rollouts", dropped_branches: "Dropped branches" };

// Those of every job, one for each named reward, and one for each kind of fault that occurred.
function curvesOf(metrics) {
  const named = [...new Set(metrics.flatMap(Object.keys))].filter((key) => key.startsWith("rewards/"));
  const occurred = ([key]) => curve(metrics, key).some(({ y }) => y.some(Boolean));
  const isKnown = ([key]) => key !== "success" || !metrics.some((row) => row.success_unknown);
  return [...Object.entries(CURVES).filter(isKnown), ...named.map((key) => [key, `Reward: ${key.slice("rewards/".length)}`]), ...Object.entries(FAULTS).filter(occurred)];
}

// The first step of online training also evaluates the weights that it starts from.
function curve(metrics, key) {
  const points = (name, back = 0) => metrics.filter((row) => row[name] != null).map((row) => [row.step - back, row[name]]);
  return Object.entries({ training: points(key), "held out": [...points(`starting_${key}`, 1), ...points(`held_out_${key}`)] })
    .map(([name, own], place) => ({ name, x: own.map(([x]) => x), y: own.map(([, y]) => y), line: { color: colour(place ? "green" : "blue") } }))
    .filter(({ x }) => x.length);
}

function trainingPage({ adapters }) {
  return adapters.map(({ name, version, method, base_model: base, metrics, calibration }) => {
    const curves = curvesOf(metrics).map(([key, title]) => {
      const series = curve(metrics, key);
      const yaxis = axis(key.startsWith("rewards/") ? "reward" : title.toLowerCase(), key === "success" && { tickformat: ".0%" });
      return series.length > 0 && card(title, lines(series, axis("step", metrics.length < 8 && { dtick: 1 }), yaxis));
    });
    const heading = el("div", {}, el("h1", {}, name), facts(method, base, version, counted(metrics.length, "step")));
    return [heading, grid(curves, calibration && calibrationCard(calibration))];
  });
}

function calibrationCard({ curve, closed, threshold, taken, agreement, error, tasks }) {
  const rows = curve.filter((row) => row.taken);
  const series = [{ name: "thresholds", x: rows.map((row) => row.taken), y: rows.map((row) => row.agreement), text: rows.map((row) => `above ${row.threshold}`) }];
  if (!closed) series.push({ name: "chosen", x: [taken], y: [agreement], mode: "markers", marker: { size: 13 } });
  const verdict = closed ?? `The policy acts above a confidence of ${number(threshold, 4)}, for an error in at most ${percent(error)} of tasks. From ${counted(tasks, "held-out task")}.`;
  return card("Calibration", note(verdict), lines(series, axis("turns taken", { tickformat: ".0%" }), axis("agreement", { tickformat: ".1~%", maxallowed: 1.005 })));
}

const SINCE = {
  changed: "The candidate has changed since this comparison, so the verdict is not about it as it is now. Compare again.",
  gone: "The candidate is no longer where it was compared, so it may have changed since.",
};

function comparisonsPage({ comparisons }) {
  return comparisons.map(({ baseline, candidate, figures, measure, margin, passed, verdict, notes, tasks, compared_at: when, since }) => {
    const rows = Object.entries(figures).map(([name, figure]) => {
      const digits = name === "dollars" ? 4 : undefined;
      const shown = name === measure ? percent : (value) => number(value, digits);
      const change = (value) => (name === measure ? signed(100 * value, 1) : signed(value, digits));
      const difference = change(figure.difference) + (name === measure ? " points" : "");
      return [name, shown(figure.baseline), shown(figure.candidate), difference, tasks > 1 ? figure.interval.map(change).join(" to ") : "unknown"];
    });
    return card(
      `${candidate.name} against ${baseline.name}`,
      since && el("p.warning", {}, SINCE[since]),
      el("p", {}, el(since ? "b" : passed ? "b.good" : "b.bad", {}, passed ? "Passed" : "Not passed", since ? " as it was. " : ". "), verdict),
      note(`Means over ${counted(tasks, "task")}, compared ${date(when)} UTC.${measure === "agreement" ? " Agreement is with the logged replies. It is not success." : ""}`),
      table(["Mean", "Baseline", "Candidate", "Difference", "95% interval"], rows),
      measure !== "same_writes" && tasks > 1 && interval(figures[measure], margin),
      notes.map(note),
    );
  });
}
