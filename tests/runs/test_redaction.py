import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda

from agentmw import AgentmwError, Recorder
from agentmw.runs import Step, Store, Tokens
from agentmw.runs.emit import emit
from agentmw.runs.redaction import RULES, Redactor, rules_for
from agentmw.runs.rows import dumps
from agentmw.runs.tracing import trace

EVERYTHING = Redactor(rules_for([*RULES, re.compile(r"CUST-\d+")]), b"key")
TAIL = "aB3d" * 9
KEYS = [
    prefix + TAIL
    for prefix in (
        "sk-",
        "sk-ant-api03-",
        "sk_live_",
        "ghp_",
        "github_pat_",
        "hf_",
        "lsv2_pt_",
        "xoxb-",
        "glpat-",
        "AIza",
        "gsk_",
        *("tvly-dev-", "xai-", "pplx-", "whsec_", "npm_", "ya29.", "SG."),
    )
]
PRIVATE = [
    *((key[:39] if key.startswith("AIza") else key, "{}") for key in KEYS),
    ("AKIA" + "A1B2" * 4, "{}"),
    (f"eyJ{TAIL}.{TAIL}.{TAIL}", "{}"),
    (f"-----BEGIN RSA PRIVATE KEY-----\n{TAIL}\n-----END RSA PRIVATE KEY-----", "{}"),
    (TAIL, "Authorization: Bearer {}"),
    (TAIL, "authorization: Basic {}"),
    ("hunter2", "postgresql://ann:{}@db/shop"),
    ("hunter2", "password={}"),
    ("open sesame", '{{"password": "{}"}}'),
    (TAIL, "SLACK_TOKEN={}"),
    ("it's[a#secret", '{{"password": "{}"}}'),
    ("p@ss1word", "postgresql://ann:{}@db/shop"),
    ("opensesame", "DB_PASSWORD={}"),
    (TAIL, "Authorization: Token {}"),
    (TAIL, '{{"token": "{}"}}'),
    (TAIL, "AccountKey={}==;"),
    (TAIL, "Cookie: session={}"),
    (TAIL, "https://example.org/a?key={}"),
    (TAIL, "https://example.org/a?b=1&X-Amz-Signature={}"),
    (TAIL, "https://hooks.slack.com/services/T0/B0/{}"),
    ("Ann.Lee+x@mail.example.org", "{}"),
    ("4242 4242 4242 4242", "{}"),
    ("378282246310005", "{}"),
    ("+44 20 7946 0958", "{}"),
    ("(415) 555-0132", "{}"),
    ("CUST-77", "{}"),
]


def clean(value):
    """As the store does it: only the rules whose signs are in the JSON."""
    return EVERYTHING.clean(value, EVERYTHING.suspects(dumps(value)))


@pytest.mark.parametrize(("private", "context"), PRIVATE)
def test_private_values_go_wherever_they_stand(private, context):
    text = f"see\n{context.format(private)} today"
    for value in (text, {"a": [text]}, {text: 1}, json.dumps({"result": text})):
        cleaned = clean(value)
        assert private.split("\n")[-1][-7:] not in str(cleaned)
        assert "see" in str(cleaned) and "today" in str(cleaned)
        assert clean(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "the task-management-and-planning-tool",
        "order 4242 4242 4242 4241 on 2024-05-20 15:00:00 for $1,234.50",
        "gift_card_4421486, HAT136, 0.4242424242424242, 192.168.100.200",
        "019c5e98-5524-7711-96c4-7b0763d22c39 call_oIHazX6yQrB8hUwl4cRilFKj",
        "password: forgotten. The bearer of this key may enter; max_tokens=100000",
        {"password": {"type": "string"}, "next_page_token": "abc", "secret": "door"},
        {"token": "ETH", "nextPageToken": TAIL, "cache_key": TAIL, "max_tokens": 5},
        "Authorization token required",
        "f(api_key=self.api_key, password=password); password = get_password(ann); npm_config_cache_dir_2",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert clean(text) == text


def test_a_field_named_as_a_secret_and_a_card_as_a_number_go():
    cleaned = clean({"api_key": "x", "card": 4242424242424242, "time": 1790000000001})
    assert re.fullmatch(r"\[secret:\w+\]", cleaned["api_key"])
    assert (cleaned["card"], cleaned["time"]) == (clean("4242-4242-4242-4242"), 1790000000001)


@pytest.mark.parametrize("key", ["token", "bot_token", "webhook_secret", "Cookie", "passwd", "PRIVATE-TOKEN"])
def test_a_generated_value_under_a_vague_name_goes(key):
    assert clean({key: TAIL}) == {key: clean({"api_key": TAIL})["api_key"]}


def test_a_password_as_a_number_goes():
    assert clean({"password": 123456}) == clean({"password": "123456"})


def test_secrets_are_redacted_unless_they_are_expressly_kept():
    assert rules_for(["emails"]) == RULES["secrets"] + RULES["emails"]
    assert rules_for(["emails"], keep_secrets=True) == RULES["emails"]


def test_placeholders_keep_arguments_traceable_and_depend_on_the_key():
    messages = clean(
        [{"content": "hello"}, {"content": "I am Ann@example.com."}, {"content": "bob@example.com"}]
    )
    assert [source.message for source in trace(clean({"to": "ann@example.com"}), messages)] == [1]
    assert Redactor(RULES["emails"], b"other").clean("ann@example.com") != clean("ann@example.com")


@given(
    st.lists(
        st.sampled_from([" ", "\n", "\\n", '"', "@", ":", "=", "é", *(c.format(p) for p, c in PRIVATE)]),
        max_size=6,
    )
)
def test_the_quick_signs_miss_nothing_that_the_rules_find(pieces):
    text = "".join(pieces)
    unscreened = Redactor([replace(rule, signs=("",)) for rule in EVERYTHING._rules], b"key")
    assert clean(text) == unscreened.clean(text)


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(AgentmwError, match="Choose from secrets, emails"):
        Recorder(tmp_path / "runs.db", redact=["email"])


def test_the_recorder_stores_no_secret_and_no_tokens_that_would_show_one(tmp_path):
    def node(_, config):
        messages = []
        for text in ("hello", f"my key is {KEYS[0]}", "thanks"):
            messages = [*messages, {"role": "user", "content": text}]
            emit(
                config,
                Step(kind="model", name="m", input={"messages": messages}, tokens=Tokens([1], [2], [-1.0])),
            )
        emit(config, Step(kind="tool", name="t", error=f"bad key {KEYS[0]}", meta={"who": "ann@example.com"}))

    metadata = {"thread_id": "ann@example.com/1", "agentmw_task": "write to ann@example.com"}
    with Recorder(tmp_path / "runs.db", redact=["emails"]) as recorder:
        RunnableLambda(node).invoke("go", {"callbacks": [recorder], "metadata": metadata})
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert TAIL.encode() not in stored and b"ann@" not in stored
    with Store(tmp_path / "runs.db") as store:
        (run,) = store.runs(thread="ann@example.com/1")
        assert [step.tokens is None for step in run.steps[:3]] == [False, True, True]
        assert [step.meta.get("inexact") for step in run.steps] == [None, *["redacted"] * 3]
        assert store.delete(threads=["ann@example.com/1"]) == 1
