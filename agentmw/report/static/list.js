// The list of conversations. Its filter, sort and page are kept in the address.

const PAGE_SIZE = 50;
const COLUMNS = ["task", "outcome", "request", "started", "step", "reward", "dollars", "rounds", "actions", "failures", "tokens", "seconds", "policy"];
const SELECTS = { task: "Task", outcome: "Outcome", tool: "Tool", failing: "Failing tool", tag: "Tag", policy: "Policy", has: "Has" };

function runsPage({ runs }, asked) {
  const columns = COLUMNS.filter((key) => key === "task" || runs.some((run) => (run[key] ?? "") !== ""));
  const [body, chips, position] = [el("div.runs"), el("div.controls"), el("span.position.faint")];
  const page = () => Number.parseInt(asked.get("page"), 10) || 1;

  function change(changes) {
    for (const [name, value] of Object.entries({ page: "", ...changes })) value ? asked.set(name, value) : asked.delete(name);
    show();
    setAddress("runs", asked);
  }

  function show() {
    const sort = asked.get("sort") ?? "-started";
    const found = sorted(filtered(runs, asked), sort);
    const pages = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    const current = Math.min(Math.max(1, page()), pages);
    current > 1 ? asked.set("page", current) : asked.delete("page");
    position.textContent = `${counted(found.length, "conversation")}, page ${current} of ${pages}`;
    const heading = (key) => {
      const arrow = { [key]: " ↑", [`-${key}`]: " ↓" }[sort];
      return el("button", { onclick: () => change({ sort: sort === `-${key}` ? key : `-${key}` }) }, key, typeof arrow === "string" && arrow);
    };
    const rows = found.slice((current - 1) * PAGE_SIZE, current * PAGE_SIZE).map((run) => columns.map((key) => cellOf(run, key)));
    body.replaceChildren(table(columns.map(heading), rows, 3));
    const chip = ([name, value]) => el("button.chip", { onclick: () => change({ [name]: "" }), title: "Remove this filter" }, `${name}: `, el("bdi", {}, value), " ×");
    chips.replaceChildren(...[...asked].filter(([name]) => isFacet(name) && !Object.hasOwn(SELECTS, name)).map(chip));
  }

  const input = (name, label, properties) => {
    const control = el("input", { name, value: asked.get(name) ?? "", oninput: () => change({ [name]: control.value }), ...properties });
    return el(`label.${name}`, {}, el("span.faint", {}, label), control);
  };
  const turn = (label, by) => el("button", { onclick: () => change({ page: page() + by }) }, label);
  const filters = [
    input("q", "Search", { type: "search", dir: "auto", placeholder: "A task, words, key=value or an id" }),
    Object.entries(SELECTS).map(([name, label]) => facetSelect(runs, name, label, asked.get(name), change)),
    metadataSelect(runs, change),
    input("from", "From (UTC)", { type: "date" }),
    input("to", "To", { type: "date" }),
  ];
  show();
  return [el("section.card", {}, el("div.controls", {}, filters), chips, el("div.controls", {}, position, turn("Previous", -1), turn("Next", 1)), body)];
}

function filtered(runs, asked) {
  const facets = [...asked].filter(([name]) => isFacet(name));
  const [from, to, matches] = [asked.get("from"), asked.get("to"), matcher(runs, asked.get("q") ?? "")];
  const inTime = ({ day }) => (!from || day >= from) && (!to || day <= to);
  return runs.filter((run) => inTime(run) && matches(run) && facets.every(([name, value]) => facetOf(run, name).includes(value)));
}

// `sort` is a column, after a minus sign for the greatest first. Conversations without a value come last.
function sorted(runs, sort) {
  const [sign, key] = sort.startsWith("-") ? [-1, sort.slice(1)] : [1, sort];
  const value = (run) => (key === "task" ? titleOf(run) : run[key] === "" ? null : run[key]);
  const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  return runs.sort((a, b) => (value(a) == null) - (value(b) == null) || sign * (order(value(a), value(b)) || a.index - b.index));
}

function cellOf(run, key) {
  if (key === "task") return clipped(runLink(run));
  if (key === "outcome") return el(run.outcome === "failed" ? "span.bad" : run.outcome === "succeeded" ? "span.good" : "span", {}, run.outcome);
  if (key === "request") return el("div.request", {}, clipped(run.request));
  if (key === "started") return date(run.started);
  if (key === "dollars") return dollars(run.dollars);
  return typeof run[key] === "string" ? clipped(run[key]) : number(run[key]);
}

const choices = (counts) => [...counts].sort(([a], [b]) => collator.compare(a, b)).map(([value, count]) => [value, `${value} (${number(count)})`]);

function facetSelect(runs, name, label, value, change) {
  const counts = tally(runs, name);
  if (value && !counts.has(value)) counts.set(value, 0);
  if (!value && counts.size === 1 && counts.has(NONE)) return null;
  return select(name, label, [["", "any"], ...choices(counts)], value ?? "", (chosen) => change({ [name]: chosen }));
}

// Each choice adds a filter, so that several keys can be combined.
function metadataSelect(runs, change) {
  const group = (name) => {
    const pairs = choices(tally(runs, name)).map(([value, text]) => [JSON.stringify({ [name]: value }), text]);
    return el("optgroup", { label: name.slice("metadata.".length) }, optionsOf(pairs));
  };
  const groups = metadataFacets(runs).map(group);
  const label = select("metadata", "Metadata", [["", "add…"]], "", (chosen) => {
    label.control.value = "";
    change(JSON.parse(chosen || "{}"));
  });
  label.control.append(...groups);
  return groups.length > 0 && label;
}
