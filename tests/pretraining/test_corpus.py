import gzip
import json

import pytest

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.pretraining import corpus
from keras_bert_zoo.pretraining.corpus import Corpus

DOCUMENTS = [
    ["Zoë grew up by the sea. She left in 1990.", "Her well-known café closed later."],
    ["Owls hunt at night, in silence."],
]
NOISE = (
    "Early life.\nSection::::Work.\n* A list item that is a sentence.\nBULLET::::- One.\nSee also\n"
)
PLAIN = "\n\n".join(map("\n".join, DOCUMENTS))
ARTICLES = [f"Title\n\n{NOISE}" + "\n\n".join(lines) for lines in DOCUMENTS]
WIKITEXT = [" \n = Title = \n \n " + " \n \n = = Part = = \n \n ".join(d) for d in DOCUMENTS]
FILES = {
    "plain.txt": PLAIN.encode(),
    "windows.txt": ("\n" + PLAIN.replace("\n\n", "\n \n\n")).replace("\n", "\r\n").encode("cp1252"),
    "wide.txt": PLAIN.encode("utf-16"),
    "plain.txt.gz": gzip.compress(PLAIN.encode()),
    "rows.jsonl": "".join(json.dumps({"Text": "\n".join(d)}) + "\n" for d in DOCUMENTS).encode(),
    "rows.csv": ("text,n\n" + "".join('"' + "\n".join(d) + '",1\n' for d in DOCUMENTS)).encode(),
    "wiki_00": "".join(f'<doc id="1" title="Title">\n{a}\n</doc>\n' for a in ARTICLES).encode(),
    "wiki_01": "\n".join(
        json.dumps({"url": "?curid=1", "title": "Title", "text": a}) for a in ARTICLES
    ).encode(),
    "wikitext.txt": " \n".join(WIKITEXT).replace("-", " @-@ ").encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_documents(tmp_path, name):
    (tmp_path / "AA").mkdir()
    (tmp_path / "AA" / name).write_bytes(FILES[name])
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    assert list(Corpus(str(tmp_path))) == DOCUMENTS


def test_a_set_of_tensorflow_datasets_is_read_and_wikipedias_is_cleaned(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    class WikiSample(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict({"text": tfds.features.Text()})
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return enumerate({"text": article} for article in ARTICLES)

    assert sorted(Corpus(None, "wiki_sample", tmp_path)) == sorted(DOCUMENTS)


def test_an_endless_document_is_cut_at_line_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_DOCUMENT_CHARACTERS", 10)
    (tmp_path / "a.txt").write_text("line 1\nline 2\nline 3\n")
    found = Corpus(str(tmp_path / "a.txt"))
    assert list(found) == [["line 1", "line 2"], ["line 3"]] and found.count == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n\n", "a.txt: there is no running text"),
        ('<doc id="1">\nTitle\nText.\n', "a.txt:1: this <doc> is never closed"),
        ('{"body": "x"}', 'a.txt:1: no column "text"'),
        ('{"text": "x"}\n{"text": ["x"]}', 'a.txt:2: "text" holds a list'),
        ('{"text": "x"}\n{"text": "x', "a.txt:2: not valid JSON"),
    ],
)
def test_a_bad_corpus_gets_its_file_line_and_cause(tmp_path, content, message):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        list(Corpus(str(tmp_path / "a.txt")))
