"""Train SmolLM2-135M, merge the adapter, convert it, and ask llama.cpp's server what the adapter learned."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from agentmw.models import LocalModel, ServedModel
from agentmw.train import Settings, merge_adapter, train_space
from integrations.llamacpp.convert import convert
from tests.train.logs import SYSTEM, TOOLS, calls, record

MODEL, HERE = "HuggingFaceTB/SmolLM2-135M-Instruct", Path(__file__).parent
UNSEEN = ["A7", "B52"]

pytestmark = pytest.mark.skipif(not os.environ.get("AGENTMW_LLAMACPP_URL"), reason="llama.cpp is not set up")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merged")
    for order in ("A1", "B2", "C34"):
        record(folder / "runs.db", order, [("refund", order)], reward=1)
    settings = Settings(epochs=4, batch_size=2, precision="fp32")
    train_space(folder / "runs.db", MODEL, folder / "adapter", hold_out=0, settings=settings)
    merge_adapter(folder / "adapter", folder / "merged")
    return folder


@pytest.fixture(scope="module")
def url(folder):
    convert(str(folder / "merged"), folder / "model.gguf")  # start.sh serves the one that it finds.
    command, env = [HERE / "start.sh", folder], os.environ | {"PYTHON": sys.executable}
    yield subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    subprocess.run([HERE / "stop.sh", folder], check=True)


@pytest.fixture(scope="module")
def local(folder):
    return LocalModel(folder / "adapter", device="cpu", max_tokens=32)


def question(order):
    return [SystemMessage(SYSTEM), HumanMessage(f"Help with {order}.")]


def actions(model, order):
    reply = model.bind_tools(TOOLS).invoke(question(order))
    return [(call["name"], call["args"]) for call in reply.tool_calls]


@pytest.mark.parametrize("order", UNSEEN)
def test_the_server_replies_and_scores_as_the_adapter_does(folder, url, local, order):
    served = ServedModel(MODEL, base_url=url, tokenizer=folder / "merged", max_tokens=32)
    assert actions(served, order) == actions(local, order) == [("refund", {"order": order})]
    asked = question(order), [calls((tool, order)) for tool in ("refund", "find")]
    assert served.score(*asked, tools=TOOLS) == pytest.approx(local.score(*asked, tools=TOOLS), abs=0.05)


def test_the_chat_endpoint_renders_the_saved_template(url, local):
    client = ChatOpenAI(model=MODEL, base_url=url, api_key="none", temperature=0, max_tokens=32)
    theirs, ours = (model.invoke("What is the capital of France?") for model in (client, local))
    assert theirs.content == ours.content
    assert theirs.usage_metadata["input_tokens"] == ours.usage_metadata["input_tokens"]
