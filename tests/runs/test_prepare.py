import json
import subprocess
import sys

import numpy as np
import pytest

from keras_bert_zoo.pretraining import chunks, shards
from tests import real_data, toy
from tests.pretraining import original_records

pytestmark = pytest.mark.integration

PAD, CLS, SEP, MASK = 0, 101, 102, 103


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def flags(nano, tmp_path):
    return {"input_file": nano.corpus, "tokenizer": nano.model, "output_dir": tmp_path / "records"}


def test_static_records_of_wikipedia_have_the_originals_features_and_rates(command, tmp_path):
    corpus = real_data.path("corpus/wikiextractor.jsonl")
    flags = {"tokenizer": "bert-tiny", "masking": "static", "dupe_factor": 2}
    printed = json.loads(command("prepare", input_file=corpus, **flags, output_dir=tmp_path).out)
    found = original_records.read(tmp_path)
    assert {name: values.shape[1] for name, values in found.items()} == {
        **dict.fromkeys(["input_ids", "input_mask", "segment_ids"], 128),
        **dict.fromkeys(["masked_lm_positions", "masked_lm_ids", "masked_lm_weights"], 20),
        "next_sentence_labels": 1,
    }
    used, lengths = found["masked_lm_weights"] == 1, found["input_mask"].sum(axis=1)
    assert used.sum(axis=1).tolist() == [max(1, round(0.15 * n)) for n in lengths.tolist()]
    originals = found["masked_lm_ids"][used]
    seen = np.take_along_axis(found["input_ids"], found["masked_lm_positions"], 1)[used]
    assert not {PAD, CLS, SEP, MASK} & set(originals)
    rates = {
        "chosen_share": used.sum() / lengths.sum(),
        "masked_share": (seen == MASK).mean(),
        "kept_share": (seen == originals).mean(),
        "random_pair_share": found["next_sentence_labels"].mean(),
    }
    print(rates)
    assert list(rates.values()) == pytest.approx([0.15, 0.8, 0.1, 0.5], rel=0.04)
    assert {name: printed["train"][name] for name in rates} == pytest.approx(rates, abs=1e-4)
    assert json.loads((tmp_path / "records.json").read_text())["train"] == printed["train"]
    assert printed["train"]["records"] == len(used)


def test_the_same_seed_gives_the_same_bytes_on_any_number_of_cores(
    command, flags, tmp_path, monkeypatch
):
    monkeypatch.setattr(chunks, "SHARD_CHARACTERS", 1000)
    (tmp_path / "corpus.txt").write_text(toy.text(60))
    flags |= {"input_file": tmp_path / "corpus.txt", "masking": "static", "held_out_share": 0.2}
    for name, changes in {
        "1": {"num_workers": 1},
        "2": {"num_workers": 2},
        "other": {"num_workers": 1, "seed": 1},
    }.items():
        command("prepare", **flags | changes | {"output_dir": tmp_path / name})
    assert len(list(tmp_path.glob("1/*.tfrecord"))) > 4
    assert contents(tmp_path / "1") == contents(tmp_path / "2") != contents(tmp_path / "other")


def test_no_document_is_on_both_sides_and_no_special_token_comes_from_the_text(
    command, flags, tmp_path
):
    texts = [f"{a} {b} [SEP] [MASK]." for a in toy.WORDS for b in toy.WORDS] * 2
    (tmp_path / "corpus.txt").write_text("\n\n".join(texts))
    command(
        "prepare",
        **flags | {"input_file": tmp_path / "corpus.txt"},
        packing="doc_sentences",
        held_out_share=0.3,
    )
    training, held_out = (
        original_records.read(flags["output_dir"] / name)["input_ids"] for name in ("", "held_out")
    )
    assert len(training) + len(held_out) == 288 and 50 < len(held_out) < 125
    assert not set(map(tuple, training)) & set(map(tuple, held_out))
    assert ((training > 0).sum(axis=1) == 5).all()


@pytest.mark.parametrize(
    ("text", "message"), [("", "there is no running text"), ("One. Two.\n", "only one document")]
)
def test_too_little_text_is_refused(command, flags, tmp_path, text, message):
    (tmp_path / "corpus.txt").write_text(text)
    printed = command("prepare", **flags | {"input_file": tmp_path / "corpus.txt"}, status=1)
    assert "corpus.txt: " in printed.err and message in printed.err
    assert not flags["output_dir"].exists()


def test_an_interrupted_prepare_leaves_the_earlier_records_or_none(command, flags, monkeypatch):
    folder, write_shard = flags["output_dir"], shards.write_shard

    def interrupted(*arguments):
        write_shard(*arguments)
        assert sorted(folder.rglob("*.tfrecord")) == finished
        raise KeyboardInterrupt

    for earlier in (False, True):
        if earlier:
            command("prepare", **flags)
            assert "--overwrite_output_dir" in command("prepare", **flags, status=1).err
        finished, before = sorted(folder.rglob("*.tfrecord")), contents(folder)
        with monkeypatch.context() as patch:
            patch.setattr(shards, "write_shard", interrupted)
            command("prepare", "--overwrite_output_dir", **flags, seed=1, status=130)
        assert {p: b for p, b in contents(folder).items() if b} == {
            p: b for p, b in before.items() if b
        }


def test_the_process_that_only_reads_does_not_load_tensorflow():
    program = "import sys, keras_bert_zoo.commands.prepare; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
