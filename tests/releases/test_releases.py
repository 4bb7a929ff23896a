"""What was written with a release, or against it, still works. `tools/pin-release` adds a set."""

import json
import runpy
import shutil
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from pyarrow import parquet

import keras_bert_zoo as zoo
from keras_bert_zoo.exporting import signatures
from keras_bert_zoo.specs.serving import ServingOptions
from tests.samples import assert_same

pytestmark = pytest.mark.integration

HERE = Path(__file__).parent
RELEASES = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("*/outputs.json"))
}


def each(kind):
    pairs = [
        (release, name) for release, outputs in RELEASES.items() for name in outputs.get(kind, ())
    ]
    return pytest.mark.parametrize(("release", "name"), pairs, indirect=["release"])


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """The outputs of a release. Its files are in the current folder."""
    shutil.unpack_archive(HERE / request.param / "files.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return RELEASES[request.param]


@each("models")
@pytest.mark.eager
def test_a_model_folder_and_a_keras_file_answer_as_they_did(release, name):
    expected = release["models"][name]
    from_file, from_folder = keras.saving.load_model(f"{name}.keras"), zoo.load(name)
    assert type(from_file).__name__ == expected["class"]
    assert_same(from_file.predict(expected["x"]), expected["y"], tolerance=1e-4)
    assert vars(from_folder.settings).items() <= vars(from_file.settings).items()
    assert from_folder.encoder.config == from_file.encoder.config
    assert from_folder.tokenizer.vocabulary == from_file.tokenizer.vocabulary
    if name == "adapters":  # which the folder has merged into its kernels
        assert any("/adapter/" in path for path in from_file.named_weights)
        assert_same(from_folder.predict(expected["x"]), expected["y"], tolerance=1e-4)
        return
    for path, variable in from_folder.named_weights.items():
        assert (variable.numpy() == from_file.named_weights[path].numpy()).all(), path
    assert name != "text-classification" or int(from_file.optimizer.iterations) == 3


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_a_users_own_model_and_an_export_answer_as_they_did(release, command):
    own = release["own"]
    assert_same(zoo.load("own.keras")(tf.constant(own["x"])).numpy(), own["y"], tolerance=1e-4)
    x, y = (release["models"]["regression"][key] for key in "xy")
    rows = [dict(zip(x, row, strict=True)) for row in zip(*x.values(), strict=True)]
    Path("pairs.json").write_text(json.dumps(rows))
    lines = command("predict", model="export", input_file="pairs.json").out.splitlines()
    assert_same([json.loads(line)["score"] for line in lines], y, tolerance=1e-4)


@pytest.mark.parametrize("release", [r for r in RELEASES if "int8" in RELEASES[r]], indirect=True)
def test_an_int8_export_answers_as_it_did(release, command):
    Path("texts.json").write_text(json.dumps([{"text": text} for text in release["int8"]["x"]]))
    lines = command("predict", model="export-int8", input_file="texts.json").out.splitlines()
    # On another processor, a state may round to the next of its 256 levels.
    assert_same([json.loads(line)["probabilities"] for line in lines], release["int8"]["y"], 0.02)


@each("off_topic")
@pytest.mark.eager
def test_off_topic_is_what_it_was(release, name):
    expected = release["off_topic"][name]
    scores = [row["off_topic"] for row in zoo.Predictor(name)(expected["x"])]
    assert_same(
        scores, expected["y"], 0.02 if name.startswith("export") else 1e-3
    )  # whitening magnifies


@each("jobs")
@pytest.mark.eager
def test_a_finished_job_stays_so_and_a_stopped_one_gets_only_its_last_part(release, name, command):
    line, expected = release["jobs"][name].split(), parquet.read_table(f"job-{name}-finished")
    for state, finished in (("finished", 3), ("stopped", 2)):
        folder = Path(f"job-{name}-{state}")
        stored = {path: path.read_bytes() for path in folder.iterdir()}
        assert f"{finished} of 3 parts are finished" in command(*line, output_dir=folder).err
        assert all(path.read_bytes() == content for path, content in stored.items())
        assert (folder / "_SUCCESS").exists()
        written = parquet.read_table(folder)
        assert written.schema == expected.schema and written["stars"] == expected["stars"]
        assert_same(*(t["probabilities"].to_pylist() for t in (written, expected)), 0.02)


@pytest.mark.eager
@pytest.mark.parametrize("release", ["0.3"], indirect=True)
def test_parts_that_were_redacted_less_are_not_mixed_with_new_ones(release, command):
    flags = {"model": "token-classification", "input_file": "rows.csv", "keep_columns": "stars"}
    arguments = ("predict", "--redact", "--output_dir=job-redacted")
    assert "another model" in command(*arguments, **flags, status=1).err
    command(*arguments, "--overwrite_output_dir", **flags)
    assert not Path("job-redacted/_manifest.json").exists()


@each("runs")
def test_a_finished_run_stays_so_and_a_stopped_one_resumes_to_the_same_end(release, name, command):
    line, expected = (
        release["runs"][name].split(),
        Path(f"{name}-finished/metrics.json").read_text(),
    )
    assert "finished already" in command(*line, output_dir=f"{name}-finished").err
    assert "finished already" in command(line[0], flagfile=f"{name}-finished/run.flags").err
    assert "Resuming after step" in command(*line, output_dir=f"{name}-stopped").err
    resumed = json.loads(Path(f"{name}-stopped/metrics.json").read_text())
    scores = json.loads(expected)
    scores.pop("unattended", None)  # which is now a lower bound
    resumed.get("baseline", {}).pop("positive_label", None)  # which they did not name
    assert_same({key: resumed[key] for key in scores}, scores, 1e-4)
    assert Path(f"{name}-stopped/tensorboard/train").is_dir()
    assert "finished already" in command(line[0], flagfile=f"{name}-stopped/run.flags").err


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_the_same_corpus_gives_the_same_records(release, command):
    command(
        "prepare", input_file="corpus.txt", tokenizer="bert", max_seq_length=24, output_dir="new"
    )
    assert Path("new/records.json").read_text() == Path("records/records.json").read_text()


@each("signatures")
def test_no_signature_has_lost_an_output_or_changed_its_inputs(release, name):
    def described(specs):
        return {key: f"{spec.dtype.name}, rank {spec.shape.rank}" for key, spec in specs.items()}

    model = zoo.load(f"{name}.keras")
    offered = (signatures.of_functional if name == "own" else signatures.of_task)(
        model, ServingOptions()
    )
    traced = {}
    for key, released in release["signatures"][name].items():
        function, specs = offered[key]
        assert described(specs) == released["inputs"]
        if function not in traced:
            traced[function] = tf.function(function, autograph=False).get_concrete_function(specs)
        assert released["outputs"].items() <= described(traced[function].structured_outputs).items()


def takes(now, then):
    """Whether every call with the arguments of `then` is still a valid one."""
    bare = [argument.strip("*=") for argument in now]
    by_place = [argument.rstrip("=") for argument in then if argument[0] not in "*."]
    named = {argument.strip("*=") for argument in then if argument not in ("**", "...")}
    needed = {argument.strip("*") for argument in now if argument[-1] not in "=*."}
    return (
        [argument.rstrip("=") for argument in now[: len(by_place)]] == by_place
        and (named <= set(bare) or "**" in now)
        and needed <= {argument.strip("*") for argument in then if argument[-1] != "="}
    )


@pytest.mark.parametrize("name", RELEASES)
def test_no_name_argument_or_flag_is_gone(name):
    interface = runpy.run_path(str(HERE.parents[1] / "tools/pinning/interface.py"))
    names, flags, broken = interface["names"](), interface["flags"](), []
    for key, then in json.loads((HERE / name / "interface.json").read_text()).items():
        if key.startswith("bert-zoo "):
            broken += [f"{key} --{flag}" for flag in then if flag not in flags[key.split()[1]]]
        else:
            is_kept = key in names and (then is None or takes(names[key], then))
            broken += [] if is_kept else [key]
    assert not broken
