import dataclasses
import functools
import itertools
import re

import huggingface_hub
import pytest
import tensorflow as tf
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.text.tokenizer import _CHUNK_BYTES
from tests import real_data, reference

NAMES = ["bert-base-uncased", "bert-base-cased", "bert-base-multilingual-cased", "roberta-base"]
NAMES += ["xlm-roberta-base", "all-mpnet-base-v2", "ModernBERT-base"]
AWKWARD = [
    *("", " ", "\n\n", "a  b   c ", " leading", "tab\there\r\n", "no\xa0break\u2009thin\u3000wide"),
    *(
        "Straße ΟΔΟΣ ½ ™ ﬁne Ｆｕｌｌ İstanbul",
        "café cafe\u0301 \u0301",
        "한국어 かな が 東京\uf900",
    ),
    *("zero\u200bwidth soft\xadhyphen \ufeffbom \x01\x7f\x85 \ufffd", "nul\0byte", "६ हिन्दी ไทย"),
    *("🙂👨‍👩‍👧 🇧🇷", "é" * 100, "é" * 101, "東" * 101, "a" * 100 + " " + "a" * 101, "##ing ## #"),
    *(
        "[MASK]",
        "a[MASK]b [mask] [SEP][CLS] [UNK] [PAD] [ MASK ]",
        "<mask>",
        "a  <mask> <s></s> <pad>",
    ),
    *(
        "\t<mask>\n<unk>",
        "\0[MASK]\0a\x01[SEP]\x01 \0<mask>\x01</s>",
        "it's I'LL we'd 'tis ''s !'s ' s\n's 1's 'r 're'll've x'",
        "1,234.5e-7 ٣٤ Ⅷ",
    ),
]
DROPPED = re.compile("[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]")  # by the unigram's normalizer
FRAGMENTS = st.one_of(
    st.text(st.characters(codec="utf-8"), max_size=6),
    st.text("aAé's tlrve\n 1.#\u0301\xa0", max_size=8),
    st.sampled_from(AWKWARD),
)


@functools.cache
def both(name):
    path = huggingface_hub.hf_hub_download(MODELS[name].repository, "tokenizer.json")
    ours = zoo.Tokenizer.from_pretrained(name).tokenize_with_offsets
    traced = tf.function(ours, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    theirs = tokenizers.Tokenizer.from_file(path)
    theirs.no_truncation()
    theirs.no_padding()
    return traced, theirs


def assert_agree(ours, theirs, texts, with_offsets=lambda text: True):
    ids, starts, ends = (part.to_list() for part in ours(tf.constant(texts, tf.string)))
    for index, expected in enumerate(theirs.encode_batch(texts, add_special_tokens=False)):
        assert ids[index] == expected.ids, ascii(texts[index])
        offsets = list(zip(starts[index], ends[index], strict=True))
        assert offsets == expected.offsets or not with_offsets(texts[index]), ascii(texts[index])


def unshifted(name):
    return lambda text: "xlm" not in name or not DROPPED.search(text)


@pytest.mark.parametrize("name", NAMES)
def test_awkward_texts_get_hugging_faces_ids_and_offsets(name):
    assert_agree(*both(name), AWKWARD)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=150)
@given(texts=st.lists(st.lists(FRAGMENTS, max_size=5).map("".join), max_size=5))
def test_any_unicode_gets_hugging_faces_ids_and_offsets(name, texts):
    assert_agree(*both(name), texts, unshifted(name))


def test_a_dropped_control_character_shifts_hugging_faces_offsets_and_not_ours():
    ours, theirs = both("xlm-roberta-base")
    assert [part.to_list() for part in ours(tf.constant(["\x080"]))[1:]] == [[[1]], [[2]]]
    assert theirs.encode("\x080", add_special_tokens=False).offsets == [(0, 1)]


@pytest.mark.integration
@pytest.mark.parametrize("name", NAMES)
def test_real_text_gets_hugging_faces_ids_and_offsets(name):
    assert_agree(*both(name), real_data.all_texts()[::100])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_all_real_text_and_every_code_point_get_hugging_faces_ids_and_offsets(name):
    points = [chr(point) for point in itertools.chain(range(0xD800), range(0xE000, 0x110000))]
    within_words = ["a".join(points[start : start + 8]) for start in range(0, len(points), 8)]
    texts = real_data.all_texts() + within_words
    if name == "xlm-roberta-base":  # this word's two best splits differ by 2e-5 in score
        texts = [re.sub(r"\bDati\b", "", text) for text in texts]
    for start in range(0, len(texts), 20_000):
        assert_agree(*both(name), texts[start : start + 20_000], unshifted(name))


@pytest.mark.integration
def test_transformers_agrees_on_hub_folders_and_on_those_that_we_write(tmp_path):
    ids = {"tiny": MODELS["bert-tiny"].repository, "squad": "deepset/roberta-base-squad2"}
    ids |= {"ner": "dslim/bert-base-NER", "roberta": MODELS["roberta-base"].repository}
    ours = {name: zoo.Tokenizer.from_pretrained(source) for name, source in ids.items()}
    for name in ("ner", "roberta"):
        vocabularies.write(ours[name].vocabulary, tmp_path / name, 512)
        assert vocabularies.read(tmp_path / name) == ours[name].vocabulary
        ids[f"our_{name}"], ours[f"our_{name}"] = tmp_path / name, ours[name]
    for name, expected in reference.ask("token_ids", texts=AWKWARD, **ids).items():
        assert ours[name].tokenize(AWKWARD).to_list() == expected, name


@pytest.mark.integration
@pytest.mark.parametrize("step", [100, pytest.param(1, marks=pytest.mark.slow)])
def test_debertas_ids_are_transformers_also_in_a_folder_that_we_write(tmp_path, step):
    name, real = MODELS["nli-deberta-v3-xsmall"].repository, real_data.is_there()
    texts = AWKWARD + (real_data.all_texts()[::step] if real else [])
    ours = zoo.Tokenizer.from_pretrained(name)
    vocabularies.write(ours.vocabulary, tmp_path, 512)
    assert vocabularies.read(tmp_path) == ours.vocabulary
    ids = ours.tokenize(texts).to_list()
    theirs = reference.run("token_ids", texts=texts, hub=name, ours=tmp_path)
    # There, a space before a token such as [UNK] is a token too.
    space, unknown = (ours.vocabulary.ids[token] for token in ("\u2581", "[UNK]"))
    (literal,) = (row for text, row in zip(texts, theirs["hub"], strict=True) if " [UNK]" in text)
    assert literal.pop(literal.index(unknown) - 1) == space
    # This id's "9102" has two splits whose scores are 5e-6 apart, which float32 cannot tell.
    near_ties = [text for text in texts if text == "56be94703aeaaa14008c9102"]
    for expected in theirs.values():
        assert [t for t, a, b in zip(texts, ids, expected, strict=True) if a != b] == near_ties


def test_a_prefix_space_changes_the_ids_and_leaves_the_offsets_right():
    plain = zoo.Tokenizer.from_pretrained("roberta-base")
    prefixed = zoo.Tokenizer(dataclasses.replace(plain.vocabulary, add_prefix_space=True))
    ids, starts, ends = prefixed.tokenize_with_offsets(["Oslo is", " Oslo is", ""])
    assert ids.to_list() == plain.tokenize([" Oslo is", " Oslo is", ""]).to_list()
    assert (starts.to_list(), ends.to_list()) == ([[0, 5], [1, 6], []], [[4, 7], [5, 8], []])


@pytest.mark.parametrize("name", ["bert-base-uncased", "roberta-base"])
def test_a_bad_byte_counts_as_one_replacement_character(name):
    traced, _ = both(name)
    broken, mended = (
        traced(tf.constant([text])) for text in (b"a\xffb [MASK] c", "a\ufffdb [MASK] c")
    )
    assert [part.to_list() for part in broken] == [part.to_list() for part in mended]


def test_a_large_input_is_split_on_all_cores_with_the_same_result():
    tokenizer, texts = (
        zoo.Tokenizer.from_pretrained("bert-tiny"),
        ["Zoë 東京 [MASK] " * 9, "", "\u200b"],
    )
    copies = 3 * _CHUNK_BYTES // len("".join(texts).encode())
    few, many = map(tokenizer.tokenize_with_offsets, (texts, texts * copies))
    assert [values.to_list() for values in many] == [values.to_list() * copies for values in few]
