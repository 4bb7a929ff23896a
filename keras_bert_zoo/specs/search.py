"""The options of `index` and `search`."""

from dataclasses import dataclass
from pathlib import Path

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.data import ColumnMapping, DataOptions
from keras_bert_zoo.specs.declaring import Declared, like, setting
from keras_bert_zoo.specs.jobs import BeamOptions
from keras_bert_zoo.specs.options import ModelOptions, Options, WritingOptions
from keras_bert_zoo.specs.serving import ServingOptions
from keras_bert_zoo.specs.settings import EmbedderSettings

TOP_K = checks.between(1, 1000)


@dataclass(frozen=True, kw_only=True)
class TextsOptions(Declared):
    """How to read files of which one column is used."""

    section = "Data"

    text_column: str | None = setting(
        None, "The column of texts in a table. By default one with a usual name."
    )
    column_names: tuple[str, ...] = like(DataOptions, "column_names", ())
    encoding: str | None = like(DataOptions, "encoding")
    quoting: str | None = like(DataOptions, "quoting")

    def columns(self) -> ColumnMapping:
        return DataOptions(**vars(self)).columns()


@dataclass(frozen=True, kw_only=True)
class EmbedderOptions(Declared):
    """All that an index's vectors depend on."""

    section = "Model"

    source: str | None = setting(
        None,
        "The embedder: a short name, a Hugging Face id, a folder or an export. To update an "
        "index, it may be left out.",
        flag="model",
        reads="model",
    )
    revision: str | None = like(ModelOptions, "revision")
    precision: str | None = like(
        ServingOptions,
        "precision",
        help="The precision of the index's embedder. int8 is the fastest. By default float32.",
    )
    max_seq_length: int | None = setting(
        None,
        "The maximum number of tokens in a passage. By default the model's own, up to 512.",
        checks.between(16, 2**20),
    )
    query_prompt: str | None = like(
        EmbedderSettings, "query_prompt", help="The text before a query. By default the model's."
    )
    passage_prompt: str | None = like(
        EmbedderSettings,
        "passage_prompt",
        help="The text before a passage. By default the model's.",
    )
    dimensions: int | None = like(EmbedderSettings, "dimensions", commands=None)

    def given(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class IndexOptions(WritingOptions):
    """Cuts documents into passages, and stores them with their vectors for `search`.

    bert-zoo index --model=all-MiniLM-L6-v2 --input_file=handbook --output_dir=indexes/handbook

    The same command resumes a stopped job, and after a change embeds only what has changed.
    """

    needed, imports_lazily = ("input_file", "output_dir"), True
    input_file: str = setting(
        "",
        "The documents: a folder of text and Markdown files, a quoted glob, or a table with one "
        "in each row.",
        reads="data",
    )
    output_dir: str = setting("", "The index's folder.")
    overwrite_output_dir: bool = like(
        WritingOptions,
        "overwrite_output_dir",
        False,
        help="Replaces an index of another model, or of other documents.",
    )
    embedder: EmbedderOptions = EmbedderOptions()
    texts: TextsOptions = TextsOptions()
    beam: BeamOptions = BeamOptions()


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    """Finds the best passages for each query, by their vectors and BM25 together.

    bert-zoo search --index=indexes/handbook --query='How many days of leave do I get?'
    """

    needed = ("index",)
    only_answers = imports_lazily = True
    index: str = setting("", "A folder from `bert-zoo index`.")
    query: str | None = setting(None, "The text to search for.")
    input_file: str | None = setting(
        None,
        "A table of queries, or a file with one on each line, instead of --query.",
        reads="data",
    )
    output_file: Path | None = setting(
        None, "The file to write: JSON Lines, .csv or .tsv. By default standard output."
    )
    top_k: int = setting(10, "The number of hits for each query.", TOP_K)
    reranker: str | None = setting(
        None,
        "A cross-encoder, or its export, that reorders the best passages of each search.",
        reads="model",
    )
    texts: TextsOptions = TextsOptions()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            bool((self.query or "").strip()) != bool(self.input_file),
            "give --query or --input_file, and not both.",
        )
        require(
            self.input_file or self.texts == TextsOptions(),
            "--query is not a file, so leave out the column and encoding flags.",
        )
