// The first page: what the conversations cost, what would save some of it, and how they went.

const LEVERS = {
  lookahead: ["Look-ahead", "agentmw train lookahead"],
  batching: ["A model that batches its own look-ups", "ChunkMiddleware(hint=True)"],
  prompt_cache: ["A cache that catches every repeated prefix", "A stable system prompt"],
};
const SAVED = { dollars: ["Dollars", dollars], calls: ["Model calls", (count) => number(count, 0)], tokens: ["Tokens", (count) => number(count, 0)], seconds: ["Seconds", (count) => number(count, 0)] };
const BARS = 40;
const MOST_GROUPS = 31;
const spentLabel = ({ estimated }) => (estimated ? "spent (estimated)" : "spent");
const range = ({ interval: [low, high] }) => `${percent(low)} to ${percent(high)}`;

function overviewPage(summary, asked) {
  const { overview, money, runs, gate, chosen } = summary;
  if (!overview) return [note("There are no runs. Add some with a Recorder, `agentmw run` or `agentmw import`.")];
  const { spent } = money;
  const rolledOut = runs.every((run) => run.rollout);
  const priced = spent.dollars > 0 && !rolledOut; // A trainer samples its own model.
  const { input, output } = overview.tokens;
  const objectives = overview.objectives.map((each) => [each.objective, each.supported ? el("span.good", {}, "yes") : el("span.faint", {}, each.reason)]);
  return [
    chosen && facts("Only some conversations", chosen.since != null && `since ${date(chosen.since)}`, chosen.until != null && `before ${date(chosen.until)}`, ...chosen.labels),
    tiles([
      ...(priced ? [[spentLabel(money), dollars(spent.dollars)], ["a conversation", dollars(spent.dollars / overview.conversations)]] : []),
      ["conversations", number(overview.conversations)],
      [overview.model_labelled_runs ? "success (model-labelled)" : "success", percent(overview.success)],
      ["model calls", number(overview.rounds)],
      ["actions", number(overview.tool_calls)],
      ...(input == null && output == null ? [] : [["tokens reported", number(input + output)]]),
    ]),
    countsNote(overview, rolledOut),
    money.production && productionCard(money.production),
    priced && leversCard(money),
    groupsCard(summary, asked.get("by")),
    grid(toolsCard(summary), failingCard(overview), gate.length > 0 && card("The gate", gateTable(gate))),
    grid(
      card("Model calls in a conversation", spreadNote(overview.rounds_a_run), histogram(runs.map((run) => run.rounds), "model calls")),
      overview.seconds.run && card("Time of a conversation", spreadNote(overview.seconds.conversation), histogram(runs.map((run) => run.seconds), "seconds")),
    ),
    card("What these runs can teach", table(["Objective", "Supported"], objectives)),
  ];
}

function countsNote({ reward, rewards, runs, conversations, cut_runs: cut, misread_runs: misread }, rolledOut) {
  const names = Object.keys(rewards);
  const remedy = rolledOut ? "have the graph's reward give a “success”" : `choose one of ${names.join(", ")} with --reward`;
  const sentences = [
    runs > conversations && `The ${number(runs)} runs are joined by thread. `,
    reward != null && `Success is a “${reward}” above 0, among the ${counted(rewards[reward].runs, "conversation")} with one. `,
    reward == null && names.length > 0 && `To count successes, ${remedy}. `,
    misread > 0 && listLink({ has: "misread" }, `${counted(misread, "run")} failed a check at import. `),
    cut > 0 && listLink({ has: "cut" }, `${counted(cut, "run")} ${cut === 1 ? "was" : "were"} cut short.`),
  ];
  return sentences.some(Boolean) && note(sentences);
}

function productionCard(measured) {
  const { threads, control_threads: control, reason, success } = measured;
  const rows = Object.entries(SAVED)
    .filter(([key]) => measured[key])
    .map(([key, [label, shown]]) => [label, shown(measured[key].saved), percent(measured[key].share), range(measured[key])]);
  return card(
    "What look-ahead has saved",
    note(`Measured on ${counted(threads, "thread")}, against ${number(control)} left alone. ${reason ?? ""}`),
    rows.length > 0 && table(["", "Saved", "Share", "95% interval"], rows),
    success && el("p", {}, `Success is ${percent(success.with)} with it and ${percent(success.without)} without, a difference of ${range(success)}.`),
  );
}

function leversCard({ spent, levers, shadow, notes, assumptions }) {
  const known = Object.entries(levers).filter(([, lever]) => !lever.reason);
  const rows = known
    .toSorted(([, a], [, b]) => b.dollars.saved - a.dollars.saved)
    .map(([name, lever]) => [
      [LEVERS[name][0], el("div.faint", {}, LEVERS[name][1])],
      el("b", {}, dollars(lever.dollars.saved)),
      percent(lever.dollars.share),
      range(lever.dollars),
      percent(lever.calls.share),
      percent(lever.seconds.share),
    ]);
  const [[, first] = []] = known;
  return card(
    "What each lever would save",
    note([
      first && `Each is replayed alone on the latest ${counted(first.conversations, "conversation")}, which cost ${dollars(first.dollars.before)}. `,
      `The system prompt and the tool schemas are ${percent(spent.fixed_dollars / spent.dollars)} of all that was spent.`,
    ]),
    first && table(["Lever", "Dollars", "Share", "95% interval", "Calls", "Seconds"], rows, 3),
    Object.entries(levers).map(([name, { reason }]) => reason && note(`${LEVERS[name][0]}: no figure. ${reason}`)),
    shadow && el("p", {}, `In shadow, the model went on to make ${percent(shadow.needed)} of ${counted(shadow.lookups, "look-up")}.`),
    el("ul.faint", {}, notes.map((text) => el("li", {}, text))),
    first && el("details", {}, el("summary", {}, "What a replay assumes"), note(assumptions)),
  );
}

function groupsCard({ runs }, asked) {
  const varied = (name) => tally(runs, name).size > 1;
  const names = ["policy", "day", "month", "tag", ...metadataFacets(runs), "task"].filter((name) => name === asked || varied(name));
  if (!names.length) return null;
  const holder = el("div");
  const show = (name) => holder.replaceChildren(...groupsTable(runs, name));
  const change = (name) => {
    setAddress("overview", { by: name });
    show(name);
  };
  const by = names.includes(asked) ? asked : names[0];
  show(by);
  return card("Groups", el("div.controls", {}, select("by", "Group by", names.map((name) => [name, name]), by, change)), holder);
}

function groupsTable(runs, name) {
  const groups = new Map();
  for (const run of runs) {
    for (const value of facetOf(run, name)) groups.has(value) ? groups.get(value).push(run) : groups.set(value, [run]);
  }
  const known = (own, key) => own.map((run) => run[key]).filter((value) => value != null);
  const cost = (own) => sum(known(own, "dollars"));
  const inTime = ["day", "month", "policy"].includes(name);
  const ranked = inTime ? [...groups].reverse() : [...groups].sort(([, a], [, b]) => cost(b) - cost(a));
  const rows = ranked.slice(0, MOST_GROUPS).map(([value, own]) => [
    listLink({ [name]: value }, value),
    number(own.length),
    percent(mean(known(own, "success"))),
    dollars(cost(own)),
    number(mean(known(own, "rounds")), 1),
    number(mean(known(own, "seconds"))),
  ]);
  const figures = table([name, "Count", "Success", "Dollars", "Mean rounds", "Mean seconds"], rows, 4);
  const left = ranked.length - rows.length;
  return [el("div.scroll.short", {}, figures), ...(left > 0 ? [note(`${number(left)} ${inTime ? "earlier" : "cheaper"} groups are not listed.`)] : [])];
}

const toolsCard = ({ tools }) =>
  tools.length > 0 && card("Most used tools", table(["Tool", "Calls"], tools.map(([tool, calls]) => [listLink({ tool }, tool), number(calls)])));

function failingCard({ failing_tools: failing }) {
  const rows = failing.map(({ tool, failures, calls, example }) => [[listLink({ failing: tool }, tool), el("div.faint.logged", {}, example)], number(failures), number(calls)]);
  return rows.length > 0 && card("Failing tools", table(["Tool", "Failures", "Calls"], rows));
}

// With whole numbers, each bar is for a whole number of values.
function histogram(values, unit) {
  const known = values.filter((value) => value != null);
  const most = known.reduce((a, b) => Math.max(a, b), 0);
  const width = known.every(Number.isInteger) ? Math.ceil((most + 1) / BARS) : most / (BARS - 1);
  const counts = Array(Math.floor(most / width) + 1).fill(0);
  for (const value of known) counts[Math.floor(value / width)] += 1;
  const tallest = Math.max(...counts);
  const bar = (count, place) => {
    const element = el("span", { title: `${counted(count, "conversation")} from ${number(place * width)} ${unit}` });
    element.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : 0;
    return element;
  };
  const scale = el("div.ticks.faint", {}, ["0", unit, number(most)].map((text) => el("span", {}, text)));
  return [el("div.histogram", {}, counts.map(bar)), scale];
}

const spreadNote = ({ median, p95 }) => note(`The median is ${number(median)}, and the 95th percentile ${number(p95)}.`);

function gateTable(counts) {
  const total = (rows) => sum(rows.map((row) => row[3]));
  const groups = Map.groupBy(counts, ([decision, shadow]) => (shadow ? `${decision}, in shadow` : decision));
  const rows = [...groups].map(([name, own]) => {
    const checked = total(own.filter((row) => row[2] != null));
    return [name, number(total(own)), percent(total(own) / total(counts)), percent(checked ? total(own.filter((row) => row[2])) / checked : null)];
  });
  return table(["Decision", "Turns", "Share", "The model agreed"], rows);
}
