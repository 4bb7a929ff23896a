"""Asks transformers, which lives in an environment of its own, for the right answer."""

import functools
import hashlib
import json
from pathlib import Path

import pytest

from tests import resident

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venvs/reference/bin/python"
CACHE = ROOT / ".venvs/reference-results"


@functools.cache
def _installed_versions():
    return sorted(path.name for path in PYTHON.parents[1].glob("lib/*/*/[st]*.dist-info"))


def _content(value):
    """A folder stands in the cache's key by what it holds."""
    if not isinstance(value, Path):
        return value
    files = sorted(path for path in value.rglob("*") if path.is_file())
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]


def ask(script, **request):
    """Runs `main(**request)` of a script in this folder. Some take minutes, so replies are kept."""
    if not PYTHON.exists():
        pytest.skip("needs transformers: run tools/environment reference")
    source = Path(__file__).with_name(f"{script}.py")
    content = {name: _content(value) for name, value in request.items()}
    key = json.dumps([source.read_text(), _installed_versions(), content], sort_keys=True)
    reply = CACHE / f"{script}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"
    if not reply.exists():
        CACHE.mkdir(exist_ok=True)
        plain = json.loads(json.dumps(request, default=str))
        partial = reply.with_suffix(".partial")
        partial.write_text(json.dumps(resident.call(PYTHON, source, plain)))
        partial.rename(reply)
    return json.loads(reply.read_text())
