// One conversation: its timeline, its trees and what was said.

const RANKINGS = { score: "Branching Score", entropy: "entropy", influence: "product of uncertainty and influence" };

async function runPage(summary, id) {
  const run = summary.runs.find((each) => each.ids.includes(id));
  if (!run) return [note("This report has no such run.")];
  const detail = await detailOf(summary, run);
  const rounds = roundsOf(detail.entries);
  const scored = rounds.find(({ round }) => round.branching)?.round.branching;
  const dialogue = detail.entries.map(entryView);
  const labels = [...run.tags.map((tag) => listLink({ tag }, tag)), ...run.metadata.map(([key, value]) => listLink({ [`metadata.${key}`]: value }, `${key}=${value}`))];
  return [
    el(
      "div",
      {},
      el("h1", {}, run.task ? "Task " : run.thread ? "Thread " : "Run ", el("bdi", {}, titleOf(run))),
      run.request && el("p.logged", {}, run.request),
      facts(run.ids[0], run.ids.length > 1 && counted(run.ids.length, "run"), `${date(run.started)} UTC`, run.outcome, run.policy && `policy ${run.policy}`),
      labels.length > 0 && facts(...labels),
      detail.rollout && rolloutNote(run, detail.rollout),
    ),
    run.cut && el("p.warning", {}, "A run of this conversation was cut short, so steps may be missing."),
    detail.misread && el("p.warning", {}, `This conversation failed a check at import, and is not trained on: ${detail.misread}.`),
    detail.errors.map((error) => folded(error, "pre.bad")),
    tiles([
      ...Object.entries(run.rewards).map(([name, value]) => [name, number(value)]),
      ...(run.dollars ? [[spentLabel(summary.money), dollars(run.dollars)]] : []),
      ...["rounds", "actions", "tokens", "seconds"].filter((key) => run[key] != null).map((key) => [key, number(run[key])]),
    ]),
    rounds.length + detail.trees.length === 0 && note("This run has no committed model call or action."),
    detail.rollout ? taskCard(detail.rollout) : rounds.length > 0 && timelineCard(rounds, detail.tried),
    detail.trees.map((found) => treeCard(found)),
    dialogue.length > 0 &&
      card(
        "Conversation",
        scored && note(`Darker tokens have a higher ${RANKINGS[scored.ranked_by]}. The run's decision points are numbered.`),
        dialogue,
      ),
    detail.rollout && branchesCard(run, detail.rollout),
  ];
}

// The rounds of this conversation, each followed by those of its sub-agents.
const roundsOf = (entries, depth = 0) =>
  entries
    .filter((entry) => entry.actions && !entry.earlier)
    .flatMap((round) => [{ round, depth }, ...round.actions.flatMap((action) => roundsOf(action.inner ?? [], depth + 1))]);

const bySmallPolicy = ({ gate, ahead }) => ahead || (gate?.decision === "taken" && !gate.shadow);

function entryView(entry) {
  if (entry.role) return el("div.heard", {}, el("span.faint", {}, entry.role), folded(entry.text));
  const { gate, actions } = entry;
  entry.view = el(
    entry.earlier ? "div.round.earlier" : bySmallPolicy(entry) ? "div.round.small" : "div.round",
    {},
    facts(
      entry.number ? `Round ${entry.number}` : entry.earlier ? "An earlier reply, from the prompt" : entry.ahead ? "Look-ahead" : "Without a model call",
      entry.model,
      entry.origin === "scored" && "scored",
      entry.number && actions.length > 1 && `a chunk of ${actions.length}`,
      gate && `gate${gate.shadow ? " in shadow" : ""}: ${gate.decision}${gate.confidence == null ? "" : ` at ${percent(gate.confidence)}`}`,
      gate?.agreed != null && (gate.agreed ? "the two agreed" : "the two differed"),
    ),
    entry.branching ? tokensView(entry.branching) : entry.text && folded(entry.text),
    entry.error && folded(entry.error, "pre.bad"),
    actions.map(actionView),
  );
  return entry.view;
}

function actionView(action) {
  const result = (action.unrun ? "(did not run) " : "") + (action.result ?? "");
  const inner = action.inner?.length > 0 && el("details.inner", { open: true }, el("summary", {}, "Inside this call"), action.inner.map(entryView));
  return el("div.action", {}, callView(action), inner, folded(result, action.failed ? "pre.result.bad" : "pre.result.faint"));
}

const SPANS = { model: "model", small: "small policy", action: "action", failed: "failed", tried: "not committed" };

function timelineCard(rounds, tried) {
  const rows = rounds.map(({ round }) => [
    ...(round.number ? [{ ...round, kind: round.error ? "failed" : bySmallPolicy(round) ? "small" : "model", label: round.model }] : []),
    ...round.actions.filter((action) => !action.unrun).map((action) => ({ ...action, kind: action.failed ? "failed" : "action", label: callText(action) })),
  ]);
  for (const span of tried) {
    const latest = rounds.findLastIndex(({ round }) => round.start <= span.start);
    rows[Math.max(0, latest)].push({ ...span, kind: "tried", label: callText(span) });
  }
  const spans = rows.flat();
  const timed = spans.some((span) => span.seconds);
  if (!timed) spans.forEach((span, place) => Object.assign(span, { start: place, seconds: 0.9 }));
  const end = spans.reduce((most, span) => Math.max(most, span.start + span.seconds), 0);

  function bar({ kind, label, start, seconds }) {
    const when = timed ? `\n${number(seconds, 3)} s, from ${number(start, 3)} s` : "";
    const element = el(`span.bar.${kind}`, { title: label.slice(0, 200) + when });
    Object.assign(element.style, { left: `${(100 * start) / end}%`, width: `${(100 * seconds) / end}%` });
    return element;
  }

  function line({ round, depth }, place) {
    const label = round.actions.map((action) => callText(action, isolated)).join(", ") || (round.error ? "error" : "reply");
    const name = el("span.name", { title: label.slice(0, 200) }, el("b", {}, round.number ?? ""), " ", el("bdi", { dir: "ltr" }, label.slice(0, 200)));
    name.style.paddingLeft = `${depth}em`;
    return el("button.row", { onclick: () => round.view.scrollIntoView() }, name, el("span.track", {}, rows[place].map(bar)));
  }

  const legend = Object.entries(SPANS).filter(([kind]) => spans.some((span) => span.kind === kind));
  const scale = timed ? [0, end / 2, end].map((seconds) => el("span", {}, `${number(seconds, 3)} s`)) : "The log has no times, so steps are drawn in order.";
  return card(
    "Timeline",
    el("p.legend.faint", {}, legend.map(([kind, name]) => el("span", {}, el(`span.key.${kind}`), name))),
    el("div.timeline.scroll.short", {}, el("div.row.scale.faint", {}, el("span"), el("span.ticks", {}, scale)), rounds.map(line)),
  );
}

function tokensView({ tokens, entropy, future, influence, score, ranked_by: rankedBy, decisions }) {
  const byInfluence = rankedBy === "influence"; // Its score runs from 0 to 1, and the others have no bound.
  const shades = byInfluence ? score : (rankedBy === "score" ? score : entropy).map((value) => Math.tanh(Math.max(0, value) / 3));
  const spans = tokens.map((text, at) => {
    const decision = decisions.find(({ token }) => token === at);
    const effect = byInfluence ? `influence ${number(influence[at])}` : `future value ${number(future[at])}`;
    const title = `entropy ${number(entropy[at])}, ${effect}, score ${number(score[at])}`;
    const span = el(decision ? "span.decision" : "span", { title }, text);
    span.style.background = `rgb(245 158 11 / ${0.8 * shades[at]})`;
    return [span, decision && el("sup", {}, decision.rank)];
  });
  return el("pre.tokens", {}, spans);
}
