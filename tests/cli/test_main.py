import json
import subprocess
import sys

import pytest

from keras_bert_zoo.specs.commands import COMMANDS


def test_help_models_and_a_mistyped_flag_answer_without_tensorflow():
    calls = [
        ["--version"],
        [],
        ["models"],
        ["finetune", "--epoch=1"],
        *([c, "--help"] for c in COMMANDS),
    ]
    program = (
        "import sys; from keras_bert_zoo.cli.main import run;"
        f"print([run(call) for call in {calls}], 'tensorflow' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.endswith(f"{[0, 0, 0, 1] + [0] * len(COMMANDS)} False\n")
    assert "109,482,240  google-bert/bert-base-uncased" in printed


def test_packages_hidden_from_keras_can_be_imported_afterwards(tmp_path):
    (tmp_path / "sklearn.py").write_text("")
    program = """
import sys
from keras_bert_zoo.backend import startup
startup.configure_command()
startup.import_keras()
print(sys.modules.get("sklearn"))
import sklearn
print(sklearn.__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path)
    assert printed.split() == ["None", "sklearn"]


def test_help_shows_only_the_commands_own_flags(command):
    printed = command("convert", "--help").out
    assert "--format" in printed and "--learning_rate" not in printed


def test_a_mistyped_flag_is_named_with_its_line_and_the_nearest_right_one(command, tmp_path):
    (tmp_path / "my.flags").write_text("# mine\n--seed=1\n--learning_rat=1\n", encoding="utf-16")
    printed = command("finetune", flagfile=tmp_path / "my.flags", status=1)
    assert "my.flags:3: no flag --learning_rat. Did you mean --learning_rate?" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["finetun"], "Did you mean finetune?"),
        (["finetune", "--recipe=bert-glu"], "Did you mean bert-glue?"),
        (["finetune", "--train_batch_size=0"], "train_batch_size"),
        (["predict", "a.csv"], "a.csv: not a flag"),
        (["export"], "give --model"),
        (["export", "--model=bert-tiny", "--task=regression"], "has no head for regression"),
    ],
)
def test_a_wrong_command_line_gets_one_message(command, arguments, message):
    assert message in command(*arguments, status=1).err


def test_predict_prints_its_results_and_nothing_of_tensorflows(micro, tmp_path):
    (tmp_path / "texts.txt").write_text("One [MASK].\n\n")
    flags = [f"--model={micro('roberta')}", f"--input_file={tmp_path}/texts.txt", "--top_k=2"]
    finished = subprocess.run(
        [sys.executable, "-m", "keras_bert_zoo", "predict", *flags],
        capture_output=True,
        env={},
        check=True,
    )
    rows = list(map(json.loads, finished.stdout.splitlines()))
    assert [[len(tokens) for tokens in row["tokens"]] for row in rows] == [[2], []]
    assert finished.stderr.decode().splitlines() == [
        f'{tmp_path}/texts.txt: UTF-8, a text on each line; text from "text".'
    ]


def test_another_keras_backend_is_named_in_python_and_by_a_command(tmp_path):
    program = "import keras_bert_zoo as zoo; zoo.TextClassifier"
    options = {"env": {"KERAS_BACKEND": "jax"}, "capture_output": True, "text": True}
    assert (
        "backend is jax, but" in subprocess.run([sys.executable, "-c", program], **options).stderr
    )
    options |= {"env": {"KERAS_BACKEND": "torch"}, "cwd": tmp_path}
    finished = subprocess.run([sys.executable, "-m", "keras_bert_zoo", "quickstart"], **options)
    assert finished.returncode == 1 and "Error: " in finished.stderr
    assert "backend is torch, but" in finished.stderr
