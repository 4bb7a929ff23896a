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


def run(script, **request):
    """Runs `main(**request)` of a script in this folder."""
    if not PYTHON.exists():
        pytest.skip("needs transformers: run tools/environment reference")
    plain = json.loads(json.dumps(request, default=str))
    return resident.call(PYTHON, Path(__file__).with_name(f"{script}.py"), plain)


def ask(script, **request):
    """The same for a script that writes no file. Some take minutes, so replies are kept."""
    source = Path(__file__).with_name(f"{script}.py").read_text()
    content = {name: _content(value) for name, value in request.items()}
    key = json.dumps([source, _installed_versions(), content], sort_keys=True)
    reply = CACHE / f"{script}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"
    if not reply.exists():
        found, partial = json.dumps(run(script, **request)), reply.with_suffix(".partial")
        CACHE.mkdir(exist_ok=True)
        partial.write_text(found)
        partial.rename(reply)
    return json.loads(reply.read_text())
