"""The manual's links, its generated pages, and the docstrings' examples."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.cli import flags
from keras_bert_zoo.specs.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
]


WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("keras_bert_zoo/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", zoo.__all__)
def test_each_public_name_has_its_arguments_and_an_example(name):
    value = getattr(zoo, name)
    assert ">>> " in value.__doc__ and ("Args:" in value.__doc__ or value is zoo.InputError)
    assert "Returns:" in value.__doc__ or isinstance(value, type)


def test_the_reference_pages_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "tools/references/write_reference.py"))["PAGES"]
    for name, page in pages.items():
        assert (ROOT / "docs" / name).read_text() == page(), "run tools/write-reference"


@pytest.mark.integration
def test_a_type_checker_sees_each_public_name(tmp_path):
    lines = [f"reveal_type(zoo.{name})" for name in zoo.__all__]
    lines.append('reveal_type(zoo.TextClassifier.from_pretrained("bert-tiny").predict(["a"]))')
    (tmp_path / "use.py").write_text("\n".join(["import keras_bert_zoo as zoo", *lines, "zoo.lod"]))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "use.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    *names, predicted = re.findall(r'Revealed type is "(.*)"', checked.stdout)
    assert len(names) == len(zoo.__all__) and all(name.startswith("def (") for name in names)
    assert predicted.startswith("numpy.ndarray") and 'has no attribute "lod"' in checked.stdout
    assert {*zoo.__all__} >= {spec.path.partition(".")[2] for spec in TASKS.values()}


@pytest.mark.thorough
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_docstrings_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(
        importlib.import_module(module), extraglobs={"zoo": zoo, "keras": keras, "tf": tf}
    )
    assert results.attempted and not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_the_flags_that_are_shown(page):
    text = page.read_text()
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]
    for name, rest in re.findall(r"bert-zoo ([a-z]+) ([^`\n]*)", text.replace("\\\n", " ")):
        known = flags.define(name)
        rest = re.sub("'[^']*'", "", rest)  # such as Beam's own
        assert set(re.findall(r"--(\w+)", rest)) <= {*known, "flagfile", "help", "helpfull"}
