import json

import pytest

from agentmw.runs.tracing import trace

MESSAGES = [
    {"role": "user", "content": "Take the apple. I'm Mia, 请查订单A7的状态, with 120 points."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "f", "arguments": {"n": "x_1"}}}],
    },
    {
        "role": "tool",
        "content": json.dumps({"total": "$12.00", "rate": "0.50", "city": "a\nZürich", "in": "fridge"}),
    },
    {"role": "tool", "content": [{"type": "text", "text": "seat 3.5"}]},
]
SCHEMA = {"function": {"parameters": {"properties": {"cabin": {"enum": ["fridge", "economy"]}}}}}


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [
        (True, "constant", None),
        ("economy", "constant", None),
        ("MIA", "copied", 0),
        ("订单", "copied", 0),
        ("a7", "copied", 0),
        ("x_1", "copied", 1),
        (12, "copied", 2),
        (12.0, "copied", 2),
        (0.5, "copied", 2),
        ("Zürich", "copied", 2),
        (3.5, "copied", 3),
        ("eat apple", "composed", 0),
        ("put apple in fridge", "composed", 2),
        ("look around", "composed", None),
        (3, "computed", 3),
        (20, "computed", 3),
        ("120 - 12", "computed", 3),
        ("take apple 9", "computed", 3),
        ("the apple " * 5, "computed", 3),
    ],
)
def test_where_a_value_comes_from(value, kind, message):
    (source,) = trace({"items": [{"value": value}]}, MESSAGES, SCHEMA)
    assert (source.path, source.kind, source.message) == (("items", 0, "value"), kind, message)
