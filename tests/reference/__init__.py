"""Asks transformers, which lives in an environment of its own, for the right answer."""

import functools
import hashlib
import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venvs/reference/bin/python"
CACHE = ROOT / ".venvs/reference-results"


@functools.cache
def _installed_versions():
    return sorted(path.name for path in PYTHON.parents[1].glob("lib/*/site-packages/t*.dist-info"))


def _content(value):
    """A folder stands in the cache's key by what it holds."""
    if not isinstance(value, Path):
        return value
    files = sorted(path for path in value.iterdir() if path.is_file())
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
        program = (
            f"import json, sys; from {script} import main; "
            "json.dump(main(**json.load(sys.stdin)), open(sys.argv[1], 'w'))"
        )
        partial = reply.with_suffix(".partial")
        subprocess.run(
            [PYTHON, "-c", program, partial],
            input=json.dumps(request, default=str),
            cwd=source.parent,
            text=True,
            check=True,
        )
        partial.rename(reply)
    return json.loads(reply.read_text())
