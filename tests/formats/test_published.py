"""Checkpoints as they are published, each as a small model made alike."""

import json
import shutil

import numpy as np
import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.formats import sources
from tests import reference
from tests.formats.test_formats import edit_config, edit_weights, same_weights
from tests.formats.test_parity import PAIRS, compare
from tests.samples import SAMPLES, TEXTS, model_for

pytestmark = pytest.mark.eager


@pytest.fixture
def foreign(micro, tmp_path):
    """A folder that says nothing of having been written here."""

    def saved(task="fill-mask", family="bert"):
        model, folder = model_for(task, micro(family)), tmp_path / family
        model.save_pretrained(folder)
        edit_config(folder, keras_bert_zoo={})
        return model, folder

    return saved


@pytest.mark.integration
@pytest.mark.parametrize(
    "options",
    [
        {"model_input_names": ["input_ids", "attention_mask"]},
        {"tokenizer_class": "DistilBertTokenizer"},
        {"tokenizer_class": "TokenizersBackend"},
    ],
    ids=["stated", "DistilBERT's", "the general one"],
)
def test_a_tokenizer_that_passes_no_segments_gives_zeros_as_there(foreign, tmp_path, options):
    _, folder = foreign("text-classification")
    edit_config(folder, "tokenizer_config.json", **options)
    model = zoo.load(folder)
    model.save_pretrained(tmp_path / "again")
    jobs = [{"model": m, "head": "ForSequenceClassification", "inputs": PAIRS} for m in "ab"]
    for reply in reference.ask("outputs", jobs=jobs, a=folder, b=tmp_path / "again"):
        assert max(compare(model, reply)) < 1e-4
    assert not zoo.load(tmp_path / "again").tokenizer(PAIRS)["segment_ids"].numpy().any()


@pytest.mark.parametrize(("version", "has_segments"), [("4.44.2", True), ("5.1.0", False)])
def test_the_general_tokenizer_passes_segments_if_it_did_in_training(
    foreign, version, has_segments
):
    _, folder = foreign()
    edit_config(folder, transformers_version=version)
    edit_config(folder, "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    assert zoo.Tokenizer.from_pretrained(folder)(PAIRS)["segment_ids"].numpy().any() == has_segments


def test_an_embedders_harmless_options_and_a_length_past_its_positions(foreign):
    model, folder = foreign("embedding", "roberta")
    stated = {"max_seq_length": 514, "model_args": {"add_pooling_layer": False}}
    edit_config(folder, "sentence_bert_config.json", **stated)
    loaded = zoo.load(folder)
    assert loaded.settings.max_seq_length == 512 and same_weights(loaded, model)
    edit_config(folder, "sentence_bert_config.json", model_args={"num_hidden_layers": 1})
    with pytest.raises(zoo.InputError, match=r"model_args is .* not supported"):
        zoo.load(folder)


def test_a_key_that_transformers_never_reads_for_a_family_is_passed_over(foreign):
    model, folder = foreign(family="modernbert")
    edit_config(folder, position_embedding_type="sans_pos")
    assert same_weights(zoo.load(folder), model)


@pytest.mark.parametrize("task", ["fill-mask", "text-classification"])
def test_a_head_that_only_the_config_has_is_no_head(foreign, task, caplog):
    model, folder = foreign(task)
    edit_weights(folder, lambda arrays: {n: a for n, a in arrays.items() if n[:5] == "bert."})
    assert sources.read_checkpoint(folder).task is None and "only an encoder's" in caplog.text
    assert same_weights(zoo.load(folder, task, **SAMPLES[task].settings).encoder, model.encoder)


@pytest.mark.parametrize(
    ("family", "renamed"),
    [
        ("modernbert", {"model.embeddings.tok_embeddings.weight": "decoder.weight"}),
        (
            "roberta",
            {
                "roberta.embeddings.word_embeddings.weight": "lm_head.decoder.weight",
                "lm_head.bias": "lm_head.decoder.bias",
            },
        ),
    ],
)
def test_tied_weights_are_found_under_the_decoders_names(foreign, family, renamed):
    model, folder = foreign(family=family)
    edit_weights(folder, lambda arrays: {renamed.get(name, name): a for name, a in arrays.items()})
    assert same_weights(zoo.load(folder), model)


def test_a_setfit_classifier_is_named_and_its_embedder_can_be_asked_for(foreign, caplog):
    model, folder = foreign("embedding")
    (folder / "model_head.pkl").write_bytes(b"never opened")
    with pytest.raises(zoo.InputError, match=r"is a SetFit classifier\. .*model_head\.pkl"):
        zoo.load(folder)
    caplog.set_level("INFO", "keras_bert_zoo")
    assert same_weights(zoo.load(folder, "embedding"), model) and "model_head.pkl" in caplog.text


def test_a_peft_adapter_is_named_with_its_base(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "roberta-base"}')
    with pytest.raises(zoo.InputError, match=r"PEFT adapter for roberta-base.*merge_and_unload"):
        zoo.load(tmp_path)


@pytest.mark.parametrize(
    ("family", "classes", "activation", "task"),
    [
        ("bert", 3, "softmax", "text-classification"),
        ("distilbert", 2, "sigmoid", "multi-label-classification"),
        ("roberta", 1, None, "regression"),
    ],
)
def test_a_keras_hub_classifier_answers_as_it_does_there(
    command, micro, tmp_path, family, classes, activation, task
):
    import keras_nlp

    command("convert", model=micro(family), output_dir=tmp_path / "backbone", format="keras_nlp")
    theirs = keras_nlp.models.TextClassifier.from_preset(
        str(tmp_path / "backbone"), num_classes=classes, activation=activation
    )
    theirs.preprocessor.sequence_length = 8
    theirs.output_dense.kernel.assign(theirs.output_dense.kernel * 30)
    theirs.save_to_preset(str(tmp_path / "classifier"))
    texts = ["A fine day.", "The parcel came late, and the lid of the box was cracked."]
    model = zoo.load(tmp_path / "classifier")
    assert model.task_name == task
    np.testing.assert_allclose(model(texts), theirs(theirs.preprocessor(texts)), atol=1e-5)


@pytest.mark.parametrize(("size", "end"), [(20_000, "\n"), (30_000, "")], ids=["far", "in a line"])
def test_a_list_of_tokens_that_is_cut_off_is_refused(foreign, size, end):
    model, folder = foreign()
    (folder / "tokenizer.json").unlink()
    tokens = model.tokenizer.vocabulary.tokens
    (folder / "vocab.txt").write_text("\n".join(tokens[:size]) + end)
    with pytest.raises(zoo.InputError, match=rf"vocab\.txt: has {size:,} tokens, .* truncated"):
        zoo.load(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens[:-100]))  # as under a rounded table
    assert len(zoo.load(folder).tokenizer.vocabulary.tokens) == len(tokens) - 100


def test_a_list_of_merges_that_is_cut_off_is_refused(foreign):
    model, folder = foreign(family="roberta")
    (folder / "tokenizer.json").unlink()
    vocabulary = model.tokenizer.vocabulary
    (folder / "vocab.json").write_text(json.dumps(vocabulary.ids))
    (folder / "merges.txt").write_text("\n".join(vocabulary.merges))
    assert sources.read_checkpoint(folder).vocabulary.merges == vocabulary.merges
    (folder / "merges.txt").write_text("\n".join(vocabulary.merges[:-1000]))
    with pytest.raises(zoo.InputError, match=r"merges\.txt: lacks the merges for 1,0"):
        zoo.load(folder)


def test_a_module_with_no_path_and_a_cut_keras_file_are_refused_with_their_cause(foreign, tmp_path):
    model, folder = foreign("embedding")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([own | {"path": None} for own in modules]))
    with pytest.raises(zoo.InputError, match=r"modules\.json: each module needs a type and a path"):
        zoo.load(folder)
    model.save(tmp_path / "whole.keras")
    assert zoo.load(tmp_path / "whole.keras").predict(TEXTS).shape == (len(TEXTS), 32)
    with shutil.copy(tmp_path / "whole.keras", tmp_path / "cut.keras").open("r+b") as cut:
        cut.truncate(100_000)
    with pytest.raises(zoo.InputError, match=r"cut\.keras: is truncated"):
        zoo.load(tmp_path / "cut.keras")
