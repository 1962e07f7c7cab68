import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agentmw.models.engine import attention, batch_attention, pool
from agentmw.models.engine.attention import TreeModel
from agentmw.models.engine.jobs import Sampling, Scoring
from agentmw.models.engine.scheduler import Engine, engine_for
from tests.tiny import ARCHITECTURES, UNSHAREABLE, plain_scores, tiny_model

END = 2
TOKEN_BYTES = (2 * 2 * 2 * 8 + 32) * 4  # tiny llama: layers, key and value, heads, channels; hidden; float32
TWO = [[7, END], [END]]

tokens = st.integers(3, 5)
decision = st.tuples(
    st.lists(tokens, min_size=1, max_size=14),
    st.lists(st.lists(tokens, max_size=4).map(lambda body: [*body, END]), min_size=1, max_size=5),
)
plain = cache(tiny_model)


@cache
def adopted(architecture):
    return engine_for(tiny_model(architecture), 2**20)


def sample(engine, prompt, length, temperature=0.0, seed=0):
    engine.run([reply := Sampling(prompt, lambda tokens: len(tokens) == length, temperature, seed)])
    return reply


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@settings(max_examples=15)
@given(decision)
def test_scores_match_plain_forward_passes(architecture, decision):
    engine = adopted(architecture)
    assert isinstance(engine.network, TreeModel) == (architecture not in UNSHAREABLE)
    assert engine.score(*decision)[0] == pytest.approx(plain_scores(plain(architecture), *decision), abs=1e-4)


@settings(max_examples=15)
@given(decision, st.sampled_from(["llama", "gemma3_text"]))
def test_a_long_past_is_attended_to_apart_from_the_tree(decision, architecture):
    prompt, candidates = [9, 8, 7, 6, 5, 4, 9, *decision[0]], decision[1]
    engine = Engine(adopted(architecture).network, 2**20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "PIECE", 6)
        patch.setattr(attention, "LARGE_MASK", 1)
        scores = engine.score(prompt, candidates)[0]
    assert scores == pytest.approx(plain_scores(plain(architecture), prompt, candidates), abs=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_sampling_matches_plain_forward_passes(architecture):
    prompt = [3, 4, 5, 3, 3, 4, 9]
    reply = sample(adopted(architecture), prompt, 9)
    with torch.no_grad():
        logits = plain(architecture)(torch.tensor([prompt + reply.tokens])).logits[0, len(prompt) - 1 : -1]
    best = logits.log_softmax(-1).max(-1)
    assert reply.tokens == best.indices.tolist()
    assert reply.logprobs == pytest.approx(best.values.tolist(), abs=1e-4)


@given(st.lists(decision, min_size=2, max_size=7), st.integers(0, 30))
def test_eviction_keeps_the_bound_and_the_scores(decisions, room):
    engine = Engine(adopted("llama").network, room * TOKEN_BYTES)
    for prompt, candidates in [*decisions, decisions[0]]:
        expected = plain_scores(plain("llama"), prompt, candidates)
        assert engine.score(prompt, candidates)[0] == pytest.approx(expected, abs=1e-4)
    largest = max(len(prompt) + sum(map(len, candidates)) for prompt, candidates in decisions)
    assert len(engine.cache.hidden) <= max(room, largest + largest // 8)


@settings(max_examples=25)
@given(
    st.lists(decision, min_size=2, max_size=5),
    st.sampled_from(["llama", "gemma3_text"]),
    st.sampled_from([0, 20, 45, 1000]),
    st.sampled_from([1, 2**14]),
)
def test_scoring_and_replies_share_passes_whatever_the_memory(decisions, architecture, room, fused):
    engine = Engine(adopted(architecture).network, room * TOKEN_BYTES)
    scorings = [Scoring(*each) for each in decisions]
    replies = [Sampling(prompt, lambda tokens: len(tokens) == 5) for prompt, _ in decisions]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "PIECE", 6)
        patch.setattr(batch_attention, "FUSED_CPU", fused)
        patch.setattr(engine.cache, "clear", lambda: pytest.fail("a pass failed"))
        engine.run([job for pair in zip(replies, scorings, strict=True) for job in pair])
    for (prompt, candidates), scoring, reply in zip(decisions, scorings, replies, strict=True):
        assert scoring.logprobs == pytest.approx(
            plain_scores(plain(architecture), prompt, candidates), abs=1e-4
        )
        assert reply.logprobs == pytest.approx(sample(adopted(architecture), prompt, 5).logprobs, abs=1e-4)


def counting_engine(cache_tokens=1000, architecture="llama", **options):
    model = tiny_model(architecture, **options)
    engine, passes = engine_for(model, cache_tokens * TOKEN_BYTES), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0].numel()))
    return engine, passes


def test_one_pass_computes_only_new_tokens_and_those_before_a_fork():
    engine, passes = counting_engine()
    engine.model.lm_head.register_forward_hook(lambda *_: pytest.fail("the whole head was multiplied"))
    candidates = [[5, 6, 9, 9, 9, END], [5, 7, 9, 9, 9, END], [8, 9, 9, 9, 9, END]]
    engine.score([3] * 20, candidates)
    _, cached = engine.score([3] * 20 + [4] * 4, candidates)
    assert (passes, cached) == ([21, 5], 20)


def test_a_single_candidate_needs_no_model():
    engine, passes = counting_engine()
    assert engine.score([3, 4], [[5, END]])[0] == [0]
    assert passes == []


def test_branches_survive_each_other_and_the_oldest_goes_first():
    engine, _ = counting_engine(cache_tokens=30)
    first, second, third = ([3] * 10 + [token] * 10 for token in (4, 5, 6))
    cached = [engine.score(p, [[7, END], [END]])[1] for p in (first, second, first, third, first, second)]
    assert cached == [0, 10, 20, 10, 20, 10]


def test_a_sampled_reply_is_cached_for_the_next_turn():
    engine, _ = counting_engine()
    reply = sample(engine, [3, 4], 6).tokens
    engine.score([9], [[7, END], [END]])
    assert sample(engine, [3, 4, *reply, 5], 1).cached >= 7


def test_a_long_prompt_is_read_in_slices(monkeypatch):
    monkeypatch.setattr(pool, "PIECE", 8)
    engine, passes = counting_engine()
    decision = ([3, 4, 5] * 7, [[7, END], [END]])
    assert engine.score(*decision)[0] == pytest.approx(plain_scores(plain("llama"), *decision), abs=1e-4)
    assert passes == [8, 8, 5]


def test_a_pass_that_fails_leaves_the_cache_sound():
    engine, _ = counting_engine()
    candidates = [[7, END], [END]]
    engine.score([3, 4, 5, 6], candidates)
    hook = engine.model.base_model.layers[0].register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.score([3, 4, 9, 9], candidates)
    hook.remove()
    expected = plain_scores(plain("llama"), [3, 4, 5, 6, 7], candidates)
    assert engine.score([3, 4, 5, 6, 7], candidates)[0] == pytest.approx(expected, abs=1e-4)


def test_threads_share_an_engine():
    engine, _ = counting_engine(cache_tokens=12)
    prompts, candidates = [[3] * n + [4 + n % 3] * 3 for n in range(12)], [[7, END], [END]]
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda prompt: engine.score(prompt, candidates)[0], prompts))
    assert scores == [pytest.approx(plain_scores(plain("llama"), p, candidates), abs=1e-4) for p in prompts]


def test_threads_replies_advance_in_the_same_passes():
    engine, passes = counting_engine()
    prompts, arrived = [[3 + n, 4] for n in range(4)], threading.Barrier(5)

    def write(prompt):
        reply = Sampling(prompt, lambda tokens: len(tokens) == 6)
        with engine._queued([reply]):
            arrived.wait()
            engine._work(reply)
        return reply.tokens

    with ThreadPoolExecutor(4) as threads:
        with engine.paused():
            written = threads.map(write, prompts)
            arrived.wait()
        assert list(written) == [sample(adopted("llama"), prompt, 6).tokens for prompt in prompts]
    assert passes == [8, 4, 4, 4, 4, 4]


@pytest.mark.parametrize("fault", [([3, 99], lambda _: True), ([3, 9], lambda _: 1 / 0)])
def test_a_job_that_fails_does_not_fail_its_neighbours(fault):
    engine, _ = counting_engine()
    sound = [Sampling([3, token], lambda tokens: len(tokens) == 4) for token in (4, 5, 6)]
    with pytest.raises((IndexError, ZeroDivisionError)), engine._queued(sound):
        try:
            engine.run([Sampling(*fault)])
        finally:
            for reply in sound:
                engine._work(reply)
    assert [reply.tokens for reply in sound] == [
        sample(adopted("llama"), [3, t], 4).tokens for t in (4, 5, 6)
    ]


def test_a_batch_that_is_too_large_for_memory_is_halved():
    engine, passes = counting_engine()
    engine.drafted = 0

    def refuse(_, inputs):
        if inputs[0].numel() > 4:
            raise torch.OutOfMemoryError

    engine.model.get_input_embeddings().register_forward_pre_hook(refuse)
    engine.run(replies := [Sampling([3 + n, 4], lambda tokens: len(tokens) == 2) for n in range(4)])
    assert passes == [4, 2, 4, 2]
    assert [reply.tokens for reply in replies] == [sample(engine, [3 + n, 4], 2).tokens for n in range(4)]


def test_a_stream_that_is_closed_costs_no_more_passes():
    engine, passes = counting_engine()
    engine.drafted = 0
    stream = engine.stream(Sampling([3, 4], lambda tokens: len(tokens) == 50))
    assert [len(next(stream)) for _ in range(3)] == [1, 2, 3]
    stream.close()
    engine.score([9], TWO)
    assert passes == [2, 1, 1, 1]


def test_a_hybrid_model_computes_each_token_once_and_learns_where_prompts_part():
    engine, passes = counting_engine(architecture="lfm2")
    reply = sample(engine, [3] * 200, 10).tokens
    assert sum(passes) == 209
    assert sample(engine, [3] * 200 + reply + [4], 1).cached == 209
    prompts = [[3] * 150 + [token] * 5 for token in (4, 5, 5)]
    scored = [engine.score(prompt, TWO) for prompt in prompts]
    assert [cached for _, cached in scored] == [0, 150, 155]
    assert scored[1][0] == pytest.approx(plain_scores(plain("lfm2"), prompts[1], TWO), abs=1e-4)


def test_a_hybrid_models_copies_keep_to_the_bound():
    engine, _ = counting_engine(cache_tokens=30, architecture="lfm2")
    prompts = [[token] * 60 for token in (3, 3, 4, 3)]
    assert [engine.score(prompt, TWO)[1] for prompt in prompts] == [0, 60, 0, 0]


def test_a_model_that_forgets_its_state_in_a_longer_pass_is_not_trusted_with_one(caplog):
    def forget(_, arguments, options):
        return (arguments, options if arguments[0].numel() == 1 else {"use_cache": options["use_cache"]})

    model = tiny_model("lfm2")
    model.register_forward_pre_hook(forget, with_kwargs=True)
    engine = engine_for(model, 2**20)
    assert "reads each prompt whole" in caplog.text
    sample(engine, [3] * 20, 10)
    assert engine.cache.computed == 29
    prompt = [3] * 20 + [4, 5]
    assert engine.score(prompt, TWO)[0] == pytest.approx(plain_scores(plain("lfm2"), prompt, TWO), abs=1e-4)


def test_keys_are_computed_again_where_longrope_changes_them():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4, "factor": 4.0}
    options = {"rope_parameters": rope | {"original_max_position_embeddings": 12}}
    engine, passes = counting_engine(**options)
    reply = sample(engine, [3, 4, 5] * 3, 8)
    with torch.no_grad():
        logits = tiny_model(**options)(torch.tensor([reply.trunk[:-1]])).logits[0, -1]
    assert reply.logprobs[-1] == pytest.approx(float(logits.log_softmax(-1).max()), abs=1e-4)
    assert passes == [9, 1, 1, 1, 13, 1, 1, 1]


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
@settings(max_examples=10)
@given(st.lists(tokens, min_size=1, max_size=14), st.sampled_from([0.0, 0.4, 1.0]), st.integers(0, 9))
def test_drafts_change_neither_tokens_nor_logprobs(architecture, prompt, temperature, seed):
    engines = adopted(architecture), Engine(plain(architecture), 0)
    drafted, expected = (sample(engine, prompt, 12, temperature, seed) for engine in engines)
    assert drafted.tokens == expected.tokens
    assert drafted.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


def test_a_reply_that_copies_takes_few_passes():
    engine, passes = counting_engine()
    engine.model.lm_head.register_forward_hook(
        lambda _, hidden, logits: logits + 99 * (torch.arange(16) == 7)
    )
    assert sample(engine, [7] * 9, 16).tokens == [7] * 16
    assert passes == [9 + 7, 8]


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_no_path_uses_the_attention_that_plans_each_length_anew(architecture):
    torch.backends.cuda.enable_cudnn_sdp(True)
    engine_for(tiny_model(architecture), 2**20)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
