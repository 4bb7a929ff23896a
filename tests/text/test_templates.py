import json
import shutil

import pytest
import tokenizers

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import InputError

PAIRS = {"text": ["good food", "we go there"], "text_pair": ["bad", "people in there is far"]}


def with_template(nano, folder, single, pair):
    shutil.copytree(nano.model, folder)
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    special = [(token, theirs.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    theirs.post_processor = tokenizers.processors.TemplateProcessing(single, pair, special)
    theirs.save(str(folder / "tokenizer.json"))
    return theirs


def assert_agree(ours, theirs):
    batch = {name: values.numpy().tolist() for name, values in ours(PAIRS).items()}
    for row, expected in enumerate(theirs.encode_batch(list(zip(*PAIRS.values(), strict=True)))):
        assert batch["input_ids"][row][: batch["lengths"][row]] == expected.ids
        assert batch["segment_ids"][row][: batch["lengths"][row]] == expected.type_ids


@pytest.mark.parametrize(
    ("pair", "version"),
    [
        ("[CLS] $A [SEP] $B:1 [SEP]:1", 1),
        ("[CLS] $A [SEP] [SEP] $B [SEP]", 2),
        ("[CLS] $A [SEP] $B [SEP]", 2),
    ],
)
def test_a_pair_is_framed_as_tokenizer_json_says_and_stays_so(nano, tmp_path, pair, version):
    theirs = with_template(nano, tmp_path / "given", "[CLS] $A [SEP]", pair)
    model = zoo.TextRegressor.from_pretrained(tmp_path / "given")
    model.save_pretrained(tmp_path / "saved")
    model.save(tmp_path / "saved.keras")
    for own in (model, zoo.load(tmp_path / "saved"), zoo.load(tmp_path / "saved.keras")):
        assert_agree(own.tokenizer, theirs)
    saved = tokenizers.Tokenizer.from_file(str(tmp_path / "saved/tokenizer.json"))
    assert_agree(model.tokenizer, saved)
    config = json.loads((tmp_path / "saved/config.json").read_text())
    assert config["keras_bert_zoo"]["format_version"] == version


def test_a_template_that_we_cannot_follow_is_refused(nano, tmp_path):
    with_template(nano, tmp_path / "given", "$A [SEP] [CLS]", "$A [SEP] $B:1 [SEP]:1 [CLS]:1")
    with pytest.raises(InputError, match="template"):
        zoo.Tokenizer.from_pretrained(tmp_path / "given")
