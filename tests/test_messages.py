import pytest
from langchain_core.messages import HumanMessage

from agentmw import AgentmwError
from agentmw.messages import plain_messages

HELLO = {"role": "user", "content": "Hello."}


@pytest.mark.parametrize("message", ["Hello.", HELLO, HumanMessage("Hello.")])
def test_a_lone_message_is_a_conversation_of_one(message):
    assert plain_messages(message) == plain_messages([message]) == [HELLO]


@pytest.mark.parametrize("value", [3, {"content": "Who says this?"}, ("narrator", "Once.")])
def test_what_is_no_message_is_refused(value):
    with pytest.raises(AgentmwError, match="role and content"):
        plain_messages([value])


def test_a_developer_message_is_a_system_message_in_either_form():
    forms = [("developer", "Be brief."), {"role": "developer", "content": "Be brief."}]
    assert [message["role"] for message in plain_messages(forms)] == ["system", "system"]
