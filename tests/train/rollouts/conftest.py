import threading

import pytest

from agentmw.models.text.template import Template
from agentmw.models.weights import load_tokenizer
from agentmw.train.rollouts.event_loop import THREAD
from benchmarks.scratch import make_tokenizer


@pytest.fixture(scope="session")
def tagged():
    """A small vocabulary, mostly bytes, so that sampled text seldom tokenises as it was drawn."""
    return Template(
        make_tokenizer(["Play the game. Reply only with commands. They run in order. Count from"])
    )


@pytest.fixture(scope="session")
def listed():
    return Template(load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"))


@pytest.fixture(params=["tagged", "listed"])
def template(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        if thread.name != THREAD:
            thread.join(5)
            assert not thread.is_alive()
