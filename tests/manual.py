"""Reads the manual's blocks of code, so that tests run what it shows."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, languages):
    """Pairs of a language and a block of code."""
    path = ROOT / ("README.md" if page == "README" else f"docs/{page}.md")
    return re.findall(rf"(?sm)^```({languages})\n(.*?)^```", path.read_text())
