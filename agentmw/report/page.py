"""The HTML file: our script, Plotly's and the data, with a policy that forbids everything else.

Data is gzipped JSON in base 64, so nothing that was logged is ever parsed as markup.
"""

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import orjson

_OPENING = '<!doctype html>\n<meta name="generator" content="agentmw report">'
_SCRIPTS = (
    "dom.js",
    "charts.js",
    "facets.js",
    "overview.js",
    "list.js",
    "trees.js",
    "run.js",
    "rollouts.js",
    "results.js",
    "main.js",
)


def packed(value: Any) -> str:
    try:
        data = orjson.dumps(value)
    except orjson.JSONEncodeError:  # A lone surrogate. Going through `json` also turns NaN into null.
        data = json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: None)).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def page(summary: dict[str, Any], blocks: Sequence[str], *, charts: bool) -> str:
    """Only with `charts` does it hold Plotly, whose 5 MB take most of the time to open a page."""
    scripts = ["\n".join(map(_static, _SCRIPTS))]
    if charts:
        from plotly.offline import get_plotlyjs

        scripts.insert(0, get_plotlyjs())
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    data = {"summary": packed(summary), **{f"block-{index}": block for index, block in enumerate(blocks)}}
    return Template(_static("page.html")).substitute(
        opening=_OPENING,
        allowed=" ".join(f"'sha256-{digest}'" for digest in hashes),
        style=_static("page.css"),
        data="\n".join(f'<script type="text/plain" id="{id}">{text}</script>' for id, text in data.items()),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def is_page(path: Path) -> bool:
    """Whether writing over it would lose nothing."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) in (_OPENING.encode(), b"")


def _static(name: str) -> str:
    return files("agentmw.report").joinpath("static", name).read_text(encoding="utf-8")
