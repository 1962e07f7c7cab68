// What a trainer's rollout has beyond a conversation: its task, its group and its branches.

const ENDINGS = { rounds: "ran out of rounds", context: "ran out of context" };

function stepOf({ metadata }) {
  const { step } = Object.fromEntries(metadata);
  return step == null ? null : Number(step);
}

function rolloutNote(run, { ending }) {
  const labels = Object.fromEntries(run.metadata);
  const group = { task: run.task, "metadata.step": labels.step, "metadata.split": labels.split };
  const failure = ending === "failure" && (run.reward == null ? "failed, and was dropped" : "failed, and got the failure reward");
  return facts("A training rollout", ENDINGS[ending], failure, labels.step && listLink(group, "This task's rollouts in this step"));
}

function taskCard({ task }) {
  return task.length > 0 && card("Task", task.map(([key, value]) => el("div.heard", {}, el("span.faint", {}, key), folded(value))));
}

function branchesCard(run, { branches }) {
  function branchView({ round, token, reward, failure, entries }) {
    const gain = reward - run.reward;
    const outcome = el(gain > 0 ? "b.good" : gain < 0 ? "b.bad" : "span", {}, `reward ${number(reward)}`, gain !== 0 && ` (${signed(gain)})`);
    const summary = el("summary", {}, `Round ${round}, after ${counted(token, "token")}: `, outcome);
    return el("details.branch", { open: gain !== 0 }, summary, entries.map(entryView), failure && folded(failure, "pre.bad"));
  }
  return branches.length > 0 && card("Branches", note("Each keeps this rollout up to a token, and plays the rest again. Those with another reward are unfolded."), branches.map(branchView));
}
