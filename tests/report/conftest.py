import pytest


@pytest.fixture
def without_plotly(monkeypatch):
    """For tests that draw no chart. The script is 5 MB, and most of what a small report costs."""
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "const Plotly = { purge() {} };")
