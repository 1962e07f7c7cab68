import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest

from agentmw import AgentmwError
from agentmw.models import ServedModel
from tests.models.served.server import MODEL


def status(code, **headers):
    return lambda handler, data: handler.send(code, b'{"error": {"message": "Not now."}}', **headers)


def hang(handler, data):
    handler.rfile.read()


def hang_up(handler, data):
    handler.close_connection = True


def cut_in_transit(handler, data):
    handler.send(200, data[:20], **{"Content-Length": len(data)})
    handler.close_connection = True


def sending(change):
    return lambda handler, data: handler.send(200, change(data))


FAULTS = {
    "timeout": (hang, r"did not answer within .* in 2 attempts. Raise `timeout`"),
    "429": (status(429, **{"Retry-After": "0.001"}), r"429: Not now.*Retry-After: 0.001.*max_concurrency"),
    "500": (status(500), r"500: Not now. It failed in 2 attempts"),
    "hang-up": (hang_up, r"connection to .* failed in 2 attempts"),
    "cut in transit": (cut_in_transit, r"connection to .* failed in 2 attempts"),
    "cut by a proxy": (sending(lambda data: data[:20]), r"broken or incomplete reply \(Invalid JSON"),
    "no choices": (sending(lambda data: b'{"choices": []}'), r"broken or incomplete reply \(choices"),
    "aborted": (sending(lambda data: data.replace(b'"stop"', b'"abort"')), "stopped generating with 'abort'"),
    "an error as 200": (sending(lambda data: b'{"error": {"message": "Out of credit"}}'), "Out of credit"),
    "not a number": (sending(lambda data: data.replace(b"-0.5", b"NaN")), "finite number"),
}


@pytest.fixture(params=["sync", "async"])
def ask(request):
    if request.param == "sync":
        return lambda model: model.invoke("Hi").content
    return lambda model: asyncio.run(model.ainvoke("Hi")).content


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_retried_and_then_explained(serve, ask, name):
    fault, message = FAULTS[name]
    server, model = serve("hosted", max_retries=1, timeout=0.5 if fault is hang else 30)
    ask(model)
    server.faults = [fault]
    assert ask(model) == "Hello there"
    server.faults = [fault, fault]
    with pytest.raises(AgentmwError, match=message):
        ask(model)
    assert ask(model) == "Hello there"


def test_retry_after_is_honoured(serve, ask):
    server, model = serve("hosted")
    ask(model)
    arrivals = []
    server.gate = lambda: arrivals.append(time.monotonic())
    server.faults = [status(429, **{"Retry-After": "0.2"})]
    ask(model)
    assert arrivals[1] - arrivals[0] >= 0.2


def test_a_batch_that_lacks_a_prompt_is_asked_for_again(serve):
    server, model = serve("vllm")
    candidates = ["11", "12", "21", "22"]
    expected = model.score(["Hi"], candidates)
    server.faults = [
        sending(lambda data: data),
        sending(lambda data: data.replace(b'"index": 1', b'"index": 0')),
    ]
    assert model.score(["Hi"], candidates) == expected


def test_a_server_that_is_down_at_first_is_not_taken_for_a_weak_one(serve):
    server, model = serve("vllm", max_retries=0)
    server.faults = [status(503)]
    with pytest.raises(AgentmwError, match="503"):
        model.score(["Hi"], ["a", "b"])
    server.stop()
    with pytest.raises(AgentmwError, match="Check that the server is running"):
        model.score(["Hi"], ["a", "b"])
    server.start()
    assert model.score(["Hi"], ["a", "b"]).method == "exact"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_many_callers_share_one_probe_and_one_bound(serve, mode):
    server, model = serve("hosted", max_concurrency=3)
    together, flying, most = threading.Barrier(3, timeout=20), [], []

    def gate():
        if server.requests[-1].get("max_tokens") == model.max_tokens:
            flying.append(1)
            most.append(len(flying))
            together.wait()
            flying.pop()

    server.gate = gate
    if mode == "sync":
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(model.invoke, ["Hi"] * 12))
    else:
        asyncio.run(model.abatch(["Hi"] * 12))
    assert (max(most), len(most)) == (3, 12)
    assert sum("prompt" in request for request in server.requests) == 1


def test_a_redirect_is_not_followed(serve, ask):
    (server, model), (other, _) = serve("hosted"), serve("hosted")
    ask(model)
    server.faults = [status(307, Location=f"{other.url}/chat/completions")]
    with pytest.raises(AgentmwError, match="Redirects are not followed"):
        ask(model)
    assert other.requests == []


def test_the_environments_credentials_go_only_to_their_own_address(serve, ask, monkeypatch):
    (own, _), (other, _) = serve("hosted"), serve("hosted")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-header\nauthorization: Bearer secret-token"
    )
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    ask(ServedModel(MODEL, base_url=other.url))
    monkeypatch.setenv("OPENAI_BASE_URL", own.url)
    ask(ServedModel(MODEL, base_url=other.url))
    ask(keyed := ServedModel(MODEL, base_url=other.url, api_key="given-key"))
    assert "secret" not in "".join(map(str, other.headers))
    assert other.headers[-1]["Authorization"] == "Bearer given-key"
    assert "given-key" not in f"{keyed!r} {keyed.model_dump()} {keyed.to_json()}"

    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    ask(ServedModel(MODEL, base_url=own.url + "/"))
    assert own.headers[-1]["Authorization"] == "Bearer secret-API_KEY"


def test_a_missing_key_is_explained(serve):
    server, model = serve("hosted")
    server.faults = [status(401)]
    with pytest.raises(AgentmwError, match=r"401.*Pass `api_key`"):
        model.invoke("Hi")


def test_callers_that_waited_for_a_probe_share_its_failure(serve):
    server, model = serve("hosted", max_retries=0)
    server.faults = [status(503)]
    arrived, lock = threading.Barrier(4, timeout=20), model._probing
    model._probing = MagicMock(
        __enter__=lambda _: (arrived.wait(), lock.acquire()), __exit__=lambda *_: lock.release()
    )
    errors = model.batch(["Hi"] * 4, {"max_concurrency": 4}, return_exceptions=True)
    assert ([type(error) for error in errors], len(server.requests)) == ([AgentmwError] * 4, 1)


def test_a_key_is_trimmed_and_a_malformed_one_is_refused_unquoted(serve):
    _, model = serve("hosted", api_key="sk-secret\n")
    assert model.invoke("Hi").content == "Hello there"
    for key in ("sk-secret\nmore", "sk-secret\u2026"):
        with pytest.raises(AgentmwError, match="Copy it again") as caught:
            serve("hosted", api_key=key)
        assert "secret" not in str(caught.value)


def test_a_request_is_plain_json(serve):
    server, model = serve("hosted")
    model.invoke("a\ud800b", extra_body={"user": "u1"})
    assert "a\ufffdb" in str(server.requests[-1])
    assert "'user': 'u1'" in str(server.requests[-1])
    assert "extra_body" not in str(server.requests[-1])
    with pytest.raises(AgentmwError, match="must be plain JSON"):
        model.invoke("Hi", response_format=ServedModel)
