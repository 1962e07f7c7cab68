import uuid

import pytest


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENTMW_CACHE", str(tmp_path / "cache"))


def address(kind, request):
    if kind == "postgres":
        return f"{request.getfixturevalue('postgres')}#live"
    folder = request.getfixturevalue("tmp_path") / "bucket" / "live"
    return {"folder": "live", "file": folder.as_uri(), "memory": f"memory://{uuid.uuid4()}/live"}[kind]


@pytest.fixture(params=["file", "memory", "postgres"])
def remote(request):
    return address(request.param, request)


@pytest.fixture(params=["folder", "file", "postgres"])
def pointer(request):
    return address(request.param, request)
