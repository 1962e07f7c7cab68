import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from agentmw import AgentmwError
from agentmw.models.engine import training_attention
from agentmw.models.engine.batch_request import Request
from agentmw.train import Settings
from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner
from agentmw.train.imitation import imitation_terms
from agentmw.train.rollouts.local import LocalSampler
from tests.tiny import tiny_model

EXAMPLES = [
    Example([3, 4, 5], [6, 7]),
    Example([3, 4], [8]),
    Example([3, 4, 5], [6, 7]),
    Example([9], [3, 3]),
]
TERMS = imitation_terms(EXAMPLES, 0.25)


@torch.no_grad()
def plain(model, temperature=1.0):
    """Log-probabilities and entropies."""
    logits = [model(torch.tensor([e.inputs]), use_cache=False).logits[0, -len(e.reply) :] for e in EXAMPLES]
    policy = torch.distributions.Categorical(logits=torch.cat(logits) / temperature)
    return policy.log_prob(torch.tensor([token for e in EXAMPLES for token in e.reply])), policy.entropy()


def logprobs(learner, **options):
    return torch.cat([reply.logprobs for reply in learner.measure(EXAMPLES, **options)])


@pytest.mark.parametrize("architecture", ["llama", "granite"])
def test_measure_and_update_see_the_distribution_at_a_temperature(architecture):
    learner = Learner(tiny_model(architecture), Settings(), 1)
    expected, entropies = plain(tiny_model(architecture), 0.7)
    measured = learner.measure(EXAMPLES, entropy=True, temperature=0.7)
    torch.testing.assert_close(torch.cat([reply.logprobs for reply in measured]), expected)
    torch.testing.assert_close(torch.cat([reply.entropies for reply in measured]), entropies)
    assert learner.update(TERMS, temperature=0.7)["loss"] == pytest.approx(
        -float(expected.sum()) / 4, abs=1e-4
    )


@pytest.mark.parametrize("full", [False, True])
def test_training_keeps_the_reference_and_exports_a_standard_folder(full, tmp_path):
    learner = Learner(tiny_model(tie_word_embeddings=True), Settings(full_weights=full), 2)
    start = logprobs(learner)
    for _ in range(2):
        learner.update(TERMS)
        assert torch.equal(logprobs(learner, reference=True), start)
    assert logprobs(learner).sum() > start.sum()
    learner.export(tmp_path)
    if full:
        loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    else:
        loaded = PeftModel.from_pretrained(tiny_model(tie_word_embeddings=True), tmp_path)
    torch.testing.assert_close(plain(loaded)[0], logprobs(learner))


def test_an_anchor_moves_the_reference_and_is_saved(tmp_path):
    learner, resumed = (Learner(tiny_model(), Settings(schedule="constant"), 2) for _ in range(2))
    learner.update(TERMS)
    learner.anchor()
    anchored = logprobs(learner)
    assert learner.update(TERMS, rate=0.5)["learning_rate"] == 5e-4
    learner.save(tmp_path / "state")
    resumed.load(tmp_path / "state")
    assert torch.equal(logprobs(resumed, reference=True), anchored)
    assert torch.equal(logprobs(resumed), logprobs(learner))
    assert not torch.equal(logprobs(resumed), anchored)


def test_updates_are_those_of_adamw_with_clipping():
    learner = Learner(tiny_model(), Settings(full_weights=True, schedule="constant"), 3)
    model = tiny_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0)
    for _ in range(3):
        optimizer.zero_grad()
        for e in EXAMPLES:
            labels = torch.tensor([[-100] * len(e.prompt) + e.reply])
            (model(torch.tensor([e.prompt + e.reply]), labels=labels).loss * len(e.reply) / 4).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        assert learner.update(TERMS)["gradient_norm"] == pytest.approx(norm.item(), rel=1e-4)
    torch.testing.assert_close(logprobs(learner), plain(model)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("full", [False, True])
def test_bf16_computes_in_bf16_and_learns_in_float32(full):
    runs = imitation_terms([Example([3, 4] * 20 + [first] * 5, [6, 7]) for first in (5, 6, 7)], 1)
    results = {}
    for precision in ("fp32", "bf16"):
        settings = Settings(
            full_weights=full, precision=precision, gradient_checkpointing=True, pass_tokens=16
        )
        results[precision] = Learner(model := tiny_model(), settings, 1).update(runs)
        assert {w.dtype for w in model.parameters() if w.requires_grad} == {torch.float32}
    assert results["bf16"] == pytest.approx(results["fp32"], rel=0.05)
    assert results["bf16"]["loss"] != pytest.approx(results["fp32"]["loss"], rel=1e-5)


@pytest.mark.parametrize("architecture", ["qwen3", "granite"])
def test_full_weights_are_sampled_in_the_precision_that_they_train_in(architecture):
    learner = Learner(model := tiny_model(architecture), Settings(full_weights=True, precision="bf16"), 1)
    dtypes, sampler = set(), LocalSampler(learner)
    model.model.layers[0].mlp.register_forward_hook(lambda _, inputs, output: dtypes.add(output.dtype))
    for _ in range(2):
        with sampler.current(fresh=False):
            (drawn,) = sampler.draw([Request([3, 4, 5], 4, 0)], temperature=1.0, ends=())
        (measured,) = learner.measure([Example([3, 4, 5], drawn.tokens)])
        assert drawn.logprobs == pytest.approx(measured.logprobs.tolist(), abs=0.05)
        learner.update(TERMS, rate=10)
    assert dtypes == {torch.bfloat16}


def test_an_update_with_nothing_to_learn_moves_only_the_schedule():
    learner = Learner(tiny_model(), Settings(), 20)
    rates = [learner.update(TERMS)["learning_rate"]]
    before = logprobs(learner)
    rates += [learner.update([])["learning_rate"] for _ in range(19)]
    assert torch.equal(logprobs(learner), before)
    assert [rates[0], rates[1], rates[-1]] == pytest.approx([5e-4, 1e-3, 1e-3 / 19])


@pytest.mark.parametrize(
    ("example", "message"),
    [(Example([3] * 2048, [4]), "2049 tokens.*context is 2048"), (Example([3], []), "empty prompt or reply")],
)
def test_an_example_that_cannot_be_learned_is_refused(example, message):
    with pytest.raises(AgentmwError, match=message):
        Learner(tiny_model(), Settings(), 1).measure([example])


@pytest.mark.parametrize(
    ("has_it", "saved_in", "precision", "expected"),
    [
        (True, torch.bfloat16, "auto", torch.bfloat16),
        (True, torch.float32, "auto", torch.float32),
        (True, torch.bfloat16, "fp32", torch.float32),
        (False, torch.bfloat16, "auto", torch.float32),
    ],
)
def test_a_cpu_trains_in_bfloat16_where_that_is_fast_and_rounds_no_weight(
    monkeypatch, has_it, saved_in, precision, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it}, raising=False)
    learner = Learner(tiny_model().to(saved_in).float(), Settings(precision=precision), 1)
    assert learner.dtype == expected
    assert learner.update(TERMS)["loss"] == pytest.approx(-float(plain(tiny_model())[0].sum()) / 4, rel=0.02)


def test_a_turn_that_is_longer_than_a_pass_is_recomputed_but_for_its_attention(monkeypatch):
    attended, attend = [], training_attention._attend_blocks
    monkeypatch.setattr(
        training_attention, "_attend_blocks", lambda *args: attended.append(1) or attend(*args)
    )

    def update(pass_tokens):
        model, ran = tiny_model(), []
        learner = Learner(model, Settings(pass_tokens=pass_tokens), 1)
        model.model.layers[1].input_layernorm.register_forward_hook(lambda *_: ran.append(1))
        attended.clear()
        done = learner.update([(Example([3, 4] * 10, [5, 6]), lambda logprobs: -logprobs.sum())])
        return done["gradient_norm"], (len(ran), len(attended))

    (kept, kept_calls), (recomputed, recomputed_calls) = update(22), update(21)
    assert recomputed == pytest.approx(kept)
    assert (kept_calls, recomputed_calls) == ((1, 2), (2, 2))


@pytest.mark.parametrize("architecture", ["llama", "granite"])
def test_rivals_are_the_likeliest_other_tokens(architecture):
    example, model = EXAMPLES[0], tiny_model(architecture)
    (reply,) = Learner(tiny_model(architecture), Settings(), 1).measure([example], entropy=True, rivals=3)
    every = model(torch.tensor([example.inputs])).logits[0, -2:].detach().log_softmax(-1)
    for row, token, rivals, values in zip(
        every, example.reply, reply.rivals, reply.rival_logprobs, strict=True
    ):
        assert rivals.tolist() == [other for other in row.argsort(descending=True) if other != token][:3]
        torch.testing.assert_close(values, row[rivals])


@pytest.mark.parametrize("full", [False, True])
def test_a_step_that_moves_too_far_is_shortened_to_the_limit(full):
    def step(max_kl):
        learner = Learner(tiny_model("llama"), Settings(full_weights=full, learning_rate=1e-4), 1)
        before, metrics = logprobs(learner), learner.update(TERMS, max_kl=max_kl)
        shifts = logprobs(learner) - before
        return float((shifts.expm1() - shifts).mean()), metrics

    free, _ = step(0.0)
    moved, metrics = step(free * 2)
    assert moved == pytest.approx(free, rel=1e-3) == metrics["step_kl"] and not metrics["shortened"]
    moved, metrics = step(free / 10)
    assert moved == pytest.approx(free / 10, rel=0.2) and metrics["shortened"]
