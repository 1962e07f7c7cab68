// One run: its timeline, its trees and what was said.

const TREES = {
  actions: ["Search tree", "Each action has the probability that the model gave it. Hollow ones were scored and never tried."],
  attempts: ["Discovery tree", "Each attempt has its score. The green path leads to the best."],
};

async function runPage(summary, index) {
  const run = summary.runs[index];
  if (!run) return [note("This report has no such run.")];
  const detail = await detailOf(summary, run);
  const scored = detail.rounds.find((round) => round.branching)?.branching;
  return [
    el("div", {}, el("h1", {}, run.task || run.id), run.request && el("p", {}, run.request), note([run.task && run.id, date(run.started), run.status, run.policy && `policy ${run.policy}`].filter(Boolean).join(" · "))),
    detail.error && el("pre.bad", {}, detail.error),
    detail.omitted > 0 && note(`The last ${counted(detail.omitted, "step")} of this run are not shown.`),
    tiles([
      ...Object.entries(run.rewards).map(([name, value]) => [name, number(value)]),
      ...["rounds", "actions", "tokens", "seconds"].filter((key) => run[key] != null).map((key) => [key, number(run[key])]),
    ]),
    detail.rounds.length + detail.trees.length === 0 && note("This run has no committed model call or action."),
    detail.rounds.length > 0 && card("Timeline", note("Each row is one model call and its chunk of actions."), timeline(detail)),
    detail.trees.map(treeCard),
    detail.rounds.length > 0 &&
      card(
        "Conversation",
        scored && note(`Darker tokens have a higher ${scored.ranked_by === "score" ? "Branching Score" : "entropy"}. The run's decision points are numbered.`),
        detail.rounds.map(roundView),
      ),
  ];
}

function treeCard(found) {
  const [title, explanation] = TREES[found.kind];
  return card(title, note(explanation), tree(found));
}

function roundView(round, index) {
  const { gate, actions } = round;
  const small = gate?.decision === "taken" && !gate.shadow;
  const facts = [
    `Round ${index + 1}`,
    round.model,
    round.origin === "scored" && "scored",
    actions.length > 1 && `a chunk of ${actions.length}`,
    gate && `gate${gate.shadow ? " in shadow" : ""}: ${gate.decision}${gate.confidence == null ? "" : ` at ${percent(gate.confidence)}`}`,
    gate?.agreed != null && (gate.agreed ? "the two agreed" : "the two differed"),
  ];
  return [
    (round.heard ?? []).map(({ role, text }) => el("div.heard", {}, el("span.faint", {}, role), el("pre", {}, text))),
    el(
      small ? "div.round.small" : "div.round",
      {},
      note(facts.filter(Boolean).join(" · ")),
      round.branching ? tokensView(round.branching) : round.text && el("pre", {}, round.text),
      round.error && el("pre.bad", {}, round.error),
      actions.map((action) => el("div.action", {}, el("pre", {}, action.call), el(action.failed ? "pre.bad" : "pre.faint", {}, action.result))),
      (round.unrun ?? []).map(({ call, result }) => el("div.action", {}, el("pre", {}, call), el("pre.faint", {}, "(did not run) ", result))),
    ),
  ];
}

function tokensView({ tokens, entropy, future, score, ranked_by: rankedBy, decisions }) {
  const values = rankedBy === "score" ? score : entropy;
  const spans = tokens.map((text, at) => {
    const decision = decisions.find(({ token }) => token === at);
    const title = `entropy ${number(entropy[at])}, future value ${number(future[at])}, score ${number(score[at])}`;
    const span = el(decision ? "span.decision" : "span", { title }, text);
    span.style.background = `rgb(245 158 11 / ${0.8 * Math.tanh(Math.max(0, values[at]) / 3)})`;
    return [span, decision && el("sup", {}, decision.rank)];
  });
  return el("pre.tokens", {}, spans);
}
