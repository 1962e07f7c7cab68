from hypothesis import given, settings
from hypothesis import strategies as st

from agentmw.messages import tool_call
from agentmw.train.rollouts.prompts import Prompts
from tests.train.rollouts.parts import Counter

texts = st.lists(
    st.sampled_from([" ", "\n", "a", "é", "\ud800", "'", "<|", "<|end|>", "<|im_end|>"]), max_size=4
).map("".join)


@settings(max_examples=25)
@given(rounds=st.lists(st.tuples(texts, texts, texts), min_size=3, max_size=3), fallback=st.booleans())
def test_prompts_are_the_templates_own(tagged, listed, rounds, fallback):
    template = listed if fallback else tagged
    quick, messages = Prompts(template), [{"role": "user", "content": "Go."}]
    for said, argument, result in rounds:
        messages += [
            {
                "role": "assistant",
                "content": said,
                "tool_calls": [tool_call("act", {argument: argument}, "a")],
            },
            {"role": "tool", "content": result, "tool_call_id": "a"},
        ]
        assert quick.prompt(messages, Counter.tools) == template.prompt(messages, Counter.tools)
    assert quick._compile, "transformers renders otherwise now, so the quick path has switched itself off"
