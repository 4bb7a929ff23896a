import csv
import doctest
import importlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.cli import flags
from keras_bert_zoo.commands.quickstart import SAMPLE
from keras_bert_zoo.specs.tasks import TASKS
from tests import real_data
from tests.fresh_session import ask_export
from tests.samples import assert_same

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
]
SEARCH = ROOT / "docs/search.md"
_BLOCK = r"(?sm)^```{}\n(.*?)^```"


def blocks(page, language):
    return re.findall(_BLOCK.format(language), page.read_text())


def test_the_keras_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs/keras.md", "python")), names)
    assert names["scores"]["examples"] == 4
    assert (tmp_path / "saved_models/spam/1/saved_model.pb").exists()


def test_the_readmes_examples_run_with_a_smaller_model(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE / "train.csv", "reviews.csv")
    commands, program = (
        blocks(ROOT / "README.md", language)[-1].replace("bert-base-uncased", "bert-tiny")
        for language in ("sh", "python")
    )
    for line in commands.replace("\\\n", " ").splitlines():
        command(*shlex.split(line)[1:])
    texts = [row["text"] for row in csv.DictReader(Path("reviews.csv").read_text().splitlines())]
    (reply,) = ask_export(
        tmp_path / "saved_models/reviews/1", [("serving_default", {"text": texts})]
    )
    assert_same(reply["probabilities"], zoo.load("runs/reviews").predict(texts), 1e-4)
    exec(program, names := {})
    assert names["model"].predict(["See you at noon", "Win a prize now"]).argmax(1).tolist() == [
        0,
        1,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pretraining", "distributed", "moving", "classifiers"])
def test_the_other_pages_python_examples_run(command, nano, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    command("prepare", input_file=nano.corpus, tokenizer=nano.model, output_dir="records")
    names = {}
    exec("\n".join(blocks(ROOT / f"docs/{name}.md", "python")), names)
    assert len(names["model"].predict(["A [MASK] day"])) == 1


@pytest.mark.slow
def test_the_search_page_leads_from_a_file_to_two_exports(command, tmp_path, monkeypatch):
    rows = {row["context"]: row["question"] for row in real_data.squad("dev-v1.1")}
    monkeypatch.chdir(tmp_path)
    with open("faq.csv", "w", newline="") as file:
        csv.writer(file).writerows([("answer", "question"), *list(rows.items())[:60]])
    replies = {}
    for language, code in re.findall(_BLOCK.format("(sh|python)"), SEARCH.read_text()):
        if language == "python":
            exec(code, {})
        for line in code.replace("\\\n", " ").splitlines() * (language == "sh"):
            program, *words = shlex.split(line)
            if program == "bert-zoo":
                command(*words)
            else:
                name, request = re.split("[/:]", words[0])[-2], json.loads(words[2])["instances"]
                columns = {key: [row[key] for row in request] for key in request[0]}
                version = tmp_path / "saved_models" / name / "1"
                (replies[name],) = ask_export(version, [("serving_default", columns)])
    assert len(replies["embedder"]["embedding"][0]) == 384 and replies["reranker"]["score"]
    for name in replies:
        assert json.loads(Path("runs", name, "metrics.json").read_text())["mrr"] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fine-tuning", "pretraining"])
def test_the_pages_commands_run_at_a_small_scale(command, nano, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("corpus").write_text(nano.corpus.read_text())
    for file in ("reviews.csv", "test.csv", "new.csv", "later.csv"):
        Path(file).write_text(
            "text,stars\n" + "".join(f"good {n},5\nbad {n},1\n" for n in range(10))
        )
    smaller = {"bert-base-uncased": nano.model, "=base ": "=1-16-2 ", "=100000": "=3"}
    lines = "".join(blocks(ROOT / f"docs/{name}.md", "sh")[: 1 + 2 * (name == "pretraining")])
    if name == "fine-tuning":  # whose run the other page goes on from
        lines += "".join(blocks(ROOT / "docs/classifiers.md", "sh"))
    for large, small in smaller.items():
        lines = lines.replace(large, str(small))
    for line in lines.replace("\\\n", " ").splitlines():
        command(*shlex.split(line, comments=True)[1:])
    assert list(tmp_path.glob("runs/*/model.safetensors"))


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
