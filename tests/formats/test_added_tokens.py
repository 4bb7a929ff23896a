import random
import shutil

import numpy as np
import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.formats import vocabularies
from tests import reference
from tests.samples import SAMPLES, quick_only

pytestmark = pytest.mark.eager
ADDED = [
    {"content": "Covid-19"},
    {"content": "crème fraîche"},
    {"content": "ing"},
    {"content": "Oslo", "single_word": True},
    {"content": "<Url>", "normalized": False},
    {"content": "@@", "lstrip": True, "rstrip": True},
]
PARTS = [*(token["content"] for token in ADDED), "COVID-19", "<url>", "cre\u0300me frai\u0302che"]
PARTS += [" ", " ", "  ", "s", "sing", ".", "[MASK]", "<mask>", "東"]
TEXTS = ["".join(random.Random(seed).choices(PARTS, k=1 + seed % 6)) for seed in range(300)]


@pytest.mark.integration
@pytest.mark.parametrize(
    "family", quick_only(["bert", "xlm-roberta", "roberta", "modernbert"], "bert", "xlm-roberta")
)
def test_tokens_that_transformers_added_are_found_as_it_finds_them(micro, tmp_path, family):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    # ModernBERT's runs of spaces are tokens too, and transformers would use those spaces twice.
    how = {
        "folder": theirs,
        "tokens": ADDED[: -1 if family == "modernbert" else None],
        "texts": TEXTS,
    }
    expected = reference.run("added_tokens", model=micro(family), **how)
    tokenizer = zoo.Tokenizer.from_pretrained(theirs)
    ids, starts, ends = (part.to_list() for part in tokenizer.tokenize_with_offsets(TEXTS))
    for row, text in enumerate(TEXTS):
        assert ids[row] == expected["ids"][row], ascii(text)
        offsets = list(zip(starts[row], ends[row], strict=True))
        assert offsets == expected["offsets"][row], ascii(text)
    vocabularies.write(tokenizer.vocabulary, ours, 512)
    assert vocabularies.read(ours) == tokenizer.vocabulary
    assert reference.ask("token_ids", texts=TEXTS, ours=ours)["ours"] == ids


@pytest.mark.integration
def test_a_new_row_starts_at_the_mean_of_the_pieces_that_it_replaces(micro, tmp_path, caplog):
    old = zoo.load(micro())
    new = zoo.load(micro(), add_tokens=["Tokenwright", "the", "covid-19", "COVID-19"])
    assert "not added: the, COVID-19" in caplog.text
    assert new.tokenizer.tokenize(["a tokenwright, Covid-19"]).to_list() == [
        [1037, 30522, 1010, 30523]
    ]
    pieces = old.tokenizer.tokenize(["Tokenwright", "covid-19"]).to_list()
    for name in ("encoder/embeddings/tokens", "head/bias"):
        before, after = (model.named_weights[name].numpy() for model in (old, new))
        expected = [*before, *(before[ids].mean(axis=0) for ids in pieces)]
        np.testing.assert_allclose(after, expected, atol=1e-7)
    new.save_pretrained(tmp_path)
    found = reference.ask("token_ids", texts=["a tokenwright"], ours=tmp_path)
    assert found["ours"] == [[1037, 30522]]


def test_the_commands_add_the_tokens_of_a_file(nano, command, tmp_path):
    tokens, rows = tmp_path / "tokens.txt", tmp_path / "rows.csv"
    tokens.write_bytes("\ufeffoslo\r\n\r\nvery long\r\n".encode())
    _, x, y = SAMPLES["text-classification"]
    rows.write_text(
        "text,label\n" + "".join(f'"{t}",{a}\n' for t, a in zip(x["text"], y, strict=True))
    )
    common = {"model": nano.model, "add_tokens": tokens}
    tuning = {"task": "text-classification", "train_file": rows, "eval_file": rows}
    command("finetune", **common, **tuning, num_train_epochs=1, output_dir=tmp_path / "tuned")
    text = {"input_file": nano.corpus, "max_seq_length": 24, "num_train_steps": 1}
    command("pretrain", **common, **text, output_dir=tmp_path / "continued")
    for run in ("tuned", "continued"):
        assert vocabularies.read(tmp_path / run).tokens[-2:] == ("oslo", "very long")

    tokens.write_text("lima\n")
    other = {"num_train_epochs": 1, "output_dir": tmp_path / "tuned", "status": 1}
    assert "--overwrite_output_dir" in command("finetune", **common, **tuning, **other).err
    tokens.write_text("lima\noslo\t12\n")
    assert f"{tokens}:2: " in command("finetune", **common, **tuning, **other).err


def test_an_edited_list_of_tokens_is_named(micro, tmp_path, caplog):
    folder = shutil.copytree(micro(), tmp_path / "model")
    vocabularies.read(folder)
    assert not caplog.text.count("vocab.txt")
    listed = folder / "vocab.txt"
    listed.write_text(listed.read_text().replace("[unused0]\n", "tokenwright\n"))
    assert "tokenwright" not in vocabularies.read(folder).ids
    assert "vocab.txt differs from tokenizer.json at tokenwright" in caplog.text
