import pytest

from agentmw.models import ServedModel
from tests.models.served.server import MODEL, Server, tokenizer


@pytest.fixture
def serve(monkeypatch):
    """Start a server of some kind, and give it with a model that is pointed at it."""
    monkeypatch.setattr("agentmw.models.served.probe.load_tokenizer", tokenizer)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    servers = []

    def start(kind, model=MODEL, **options):
        servers.append(Server(kind))
        return servers[-1], ServedModel(model, base_url=servers[-1].url, **options)

    yield start
    for server in servers:
        server.stop()
