"""The commands, each as the class of its options. `commands.NAME.NAME(options)` carries one out."""

from dataclasses import dataclass
from pathlib import Path

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.data import CorpusOptions, DataOptions
from keras_bert_zoo.specs.declaring import Repeated, like, setting
from keras_bert_zoo.specs.jobs import BeamOptions, OutputOptions
from keras_bert_zoo.specs.options import ModelOptions, Options, WritingOptions
from keras_bert_zoo.specs.overrides import TokenizerChanges
from keras_bert_zoo.specs.runs import RunningOptions, TrainingOptions
from keras_bert_zoo.specs.search import IndexOptions, SearchOptions
from keras_bert_zoo.specs.serving import EXPORT_FORMATS, RUNTIME_HELP, RUNTIMES, ServingOptions
from keras_bert_zoo.specs.settings import PretrainerSettings
from keras_bert_zoo.specs.training import Preparation, Recipe
from keras_bert_zoo.specs.vocabulary import BYTE_BPE, WORDPIECE


@dataclass(frozen=True, kw_only=True)
class _Batched(Options):
    eval_batch_size: int = setting(
        64, "The batch size for prediction and evaluation.", checks.COUNT
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(WritingOptions, _Batched):
    """The options of the commands that write a run folder."""

    needed = ("output_dir",)
    output_dir: str = setting(
        "", "The run folder to write: the model, its scores and its checkpoints."
    )
    recipe_name: str | None = setting(
        None,
        "The name of a paper's recipe in configs/, such as bert-glue. Other flags override it.",
        flag="recipe",
        once=True,
    )
    dry_run: bool = setting(
        False, "Checks and describes the data and the model, and stops before training.", once=True
    )
    keep_absolute_paths: bool = setting(
        False,
        "Writes absolute paths as they are into run.flags and the model card.",
        identifies=False,
    )
    model: ModelOptions = ModelOptions()
    running: RunningOptions = RunningOptions()


@dataclass(frozen=True, kw_only=True)
class QuickstartOptions(Options):
    """Fine-tunes a small model on a shipped sample, exports it and queries the export."""

    output_dir: Path = setting(Path("runs/quickstart"), "The folder for the run and the export.")
    source: str = setting(
        "all-MiniLM-L6-v2",
        "The model to fine-tune: a short name, a Hugging Face id or a folder.",
        flag="model",
    )


@dataclass(frozen=True, kw_only=True)
class ModelsOptions(Options):
    """Lists the named models, with their sizes and sources."""

    needs_tensorflow = False


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(RunOptions):
    """Fine-tunes a model on your files or on a benchmark.

    bert-zoo finetune --task=text-classification --model=bert-base-uncased \\
        --train_file=reviews.csv --output_dir=runs/reviews

    Several models, layer counts, rates or seeds make a sweep. See --choose.
    """

    common_flags = (
        "task model train_file eval_file text_column label_column output_dir learning_rate "
        "num_train_epochs train_batch_size max_seq_length few_shot choose dry_run"
    )
    learning_rates: tuple[float, ...] = setting(
        (),
        "The peak learning rate. By default it follows from the model's size. Several rates, as "
        "in 2e-5,3e-5, make a sweep.",
        flag="learning_rate",
    )
    seeds: tuple[int, ...] = setting(
        (TrainingOptions.seed,),
        "The seed for a new head, the order of examples and dropout. Several seeds make a sweep.",
        flag="seed",
    )
    layer_counts: tuple[int, ...] = setting(
        (),
        "Keeps only this many of the model's layers: the lowest, or evenly spaced ones of "
        "--teacher. Several counts, as in 2,4,6, make a sweep.",
        checks.COUNTS,
        flag="num_layers",
        identifies=False,  # each trial's own count does
    )
    choose: str = setting(
        "best",
        "The trial that a sweep keeps: the best, or the fastest whose score is within --tolerance "
        "of the best. For the second, --teacher is a candidate too, and --model may be left out.",
        checks.one_of("best", "fastest"),
    )
    tolerance: float = setting(
        0.01,
        "The most that --choose=fastest gives up of the best score. 0.01 is one point.",
        checks.Check(lambda value: 0 <= value < 1, "a fraction from 0 and below 1, such as 0.01"),
    )
    do_predict: bool = setting(False, "Also writes the files for the leaderboard of --dataset.")
    data: DataOptions = DataOptions()
    training: TrainingOptions = TrainingOptions()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.keeps_fastest or self.tolerance == FinetuneOptions.tolerance,
            "--tolerance goes with --choose=fastest.",
        )

    def model_flag(self, sources: Repeated) -> str:
        return ",".join(sources)

    @property
    def keeps_fastest(self) -> bool:
        return self.choose == "fastest"

    @property
    def split_seed(self) -> int:
        """Chooses the held-out rows."""
        return self.seeds[0] if self.training.held_out_seed is None else self.training.held_out_seed


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(WritingOptions, _Batched):
    """Scores a model, an ensemble or a predictions file on labelled data.

    bert-zoo evaluate --model=runs/reviews --eval_file=test.csv
    bert-zoo evaluate --task=question-answering --eval_file=dev.json --predictions_file=out.json

    --model may be an export or a server's URL. Given several times, it is an ensemble.
    """

    common_flags = "model task eval_file text_column label_column output_dir mistakes_file"
    only_answers = True
    output_dir: Path | None = setting(
        None,
        "A folder for metrics.json, and for the SQuAD-style predictions files of question "
        "answering.",
    )
    predictions_file: str | None = setting(
        None,
        "Another system's SQuAD or CoNLL predictions, to score in place of --model.",
        reads="data",
    )
    mistakes_file: Path | None = setting(
        None, "A .csv or .jsonl file for the mistakes that the model is most confident of."
    )
    max_mistakes: int = setting(100, "The maximum number of rows in --mistakes_file.", checks.COUNT)
    model: ModelOptions = ModelOptions()
    data: DataOptions = DataOptions()


@dataclass(frozen=True, kw_only=True)
class CompareOptions(WritingOptions, _Batched):
    """Scores two models on the same rows, and says whether the second is better.

    bert-zoo compare --model=saved_models/reviews --model=runs/reviews --eval_file=test.csv

    Each --model may be an export or a server's URL. The difference is the second's score less the
    first's.
    """

    common_flags = "model eval_file text_column label_column output_dir"
    only_answers = True
    output_dir: Path | None = setting(
        None, "A folder for comparison.json, and for changed.csv with the rows that changed."
    )
    model: ModelOptions = ModelOptions()
    data: DataOptions = DataOptions()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.model.sources) == 2, "give --model twice: the old one, then the new one.")
        require(
            self.data.eval_file or self.data.dataset,
            "there is nothing to score on: give --eval_file or --dataset.",
        )


@dataclass(frozen=True, kw_only=True)
class PredictOptions(WritingOptions, _Batched):
    """Predicts for each row of a file, and writes the prediction beside the row's own columns.

    bert-zoo predict --model=runs/reviews --input_file=new.csv --output_file=labels.jsonl
    bert-zoo predict --model=runs/reviews --input_file='day/*.parquet' --output_dir=scored

    --model may be an export or a server's URL. Given several times, it is an ensemble.
    """

    common_flags = (
        "model input_file text_column text_pair_column output_file output_dir keep_columns top_k "
        "precision labels explain redact"
    )
    only_answers = imports_lazily = True
    output_file: str | None = setting(
        None,
        "The file to write: JSON Lines, .csv, .tsv, .parquet or .tfrecord; for embeddings also "
        ".npy. By default standard output.",
    )
    output_dir: str | None = setting(
        None,
        "A folder for Parquet parts. If the job is stopped, the same command resumes it. With "
        "--dataset, or for question answering without --num_shards, it gets the files that the "
        "benchmark's scorer expects.",
    )
    model: ModelOptions = ModelOptions()
    data: DataOptions = DataOptions()
    output: OutputOptions = OutputOptions()
    beam: BeamOptions = BeamOptions()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.asks_for_parts or (self.output_dir and not self.output_file),
            "--num_shards and --beam_runner write parts, so give --output_dir and no "
            "--output_file.",
        )

    @property
    def kept_columns(self) -> tuple[str, ...] | None:
        """The columns to write, or None for all.

        Any column may hold a name, so redaction keeps only those asked for.
        """
        return self.output.keep_columns or (() if self.model.redact else None)

    @property
    def asks_for_parts(self) -> bool:
        return bool(self.output.num_shards or self.beam.beam_runner)


@dataclass(frozen=True, kw_only=True)
class AuditOptions(_Batched):
    """Lists a classifier's training rows whose label is likely wrong, the worst first.

    bert-zoo audit --model=all-MiniLM-L6-v2 --train_file=tickets.csv --output_file=suspects.csv

    --model gives the texts' vectors. It should be an embedder that was not trained on these labels.
    """

    only_answers = True
    output_file: Path | None = setting(
        None, "The file to write: .csv, .tsv or JSON Lines. By default standard output."
    )
    model: ModelOptions = ModelOptions()
    data: DataOptions = DataOptions()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data.train_file, "give --train_file. See --help.")


@dataclass(frozen=True, kw_only=True)
class FeaturesOptions(_Batched):
    """Writes chosen layers' vectors for each token, with its offsets.

    bert-zoo features --model=bert-base-uncased --input_file=texts.txt --layers=-1,-2
    """

    needed = ("layers",)
    layers: tuple[int, ...] = setting(
        (-1,),
        "The layers whose vectors are written, separated by commas. 0 is the first block, and -1 "
        "the last.",
    )
    output_file: Path | None = setting(
        None, "The file to write: JSON Lines, .csv or .tsv. By default standard output."
    )
    model: ModelOptions = ModelOptions()
    data: DataOptions = DataOptions()


@dataclass(frozen=True, kw_only=True)
class ExportOptions(_Batched):
    """Exports a model for TF-Serving, as the next version in a folder.

    bert-zoo export --model=runs/reviews --export_dir=saved_models/reviews

    With --eval_file or --dataset, it first prints the model's scores beside the export's, and
    stops if the export is clearly worse than the newest version in the folder.
    """

    common_flags = "model export_dir precision format eval_file max_seq_length pairs force"
    export_dir: Path | None = setting(
        None,
        "The folder of numbered versions. By default saved_models/NAME or litert_models/NAME, "
        "after the model.",
    )
    format: str = setting(
        "saved_model",
        "saved_model for `serve` and TF-Serving, or litert for a .tflite file that takes token "
        "ids, with its vocabulary and labels.",
        checks.one_of(*EXPORT_FORMATS),
    )
    force: bool = setting(
        False,
        "Publishes the version even if it would break the clients of the newest one, or scores "
        "clearly worse on --eval_file.",
        once=True,
    )
    trim_vocabulary: str | None = setting(
        None,
        "Texts or a table in your languages. The tokens of other scripts are left out, which "
        "shrinks a multilingual model, and changes no answer to a text in those scripts.",
        reads="data",
    )
    serving: ServingOptions = ServingOptions()
    model: ModelOptions = ModelOptions()
    data: DataOptions = DataOptions()


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    """Serves models over HTTP, with TF-Serving's REST API and a page to try them.

    bert-zoo serve --model=saved_models/reviews
    bert-zoo serve --index=indexes/handbook

    A new version in an export's folder is served as soon as it is warm.
    """

    only_answers = imports_lazily = True
    sources: Repeated = setting(
        (),
        "An export's folder, or one version in it. One in a bucket is downloaded once, and any "
        "other model is exported first. Give the flag once for each model, whose name is its "
        "folder's.",
        flag="model",
    )
    index: str | None = setting(
        None,
        "A folder from `bert-zoo index`, to search at /v1/search. Its embedder is served under the "
        "folder's name.",
    )
    reranker: str | None = like(SearchOptions, "reranker")
    runtime: str = setting("auto", RUNTIME_HELP, checks.one_of(*RUNTIMES))
    host: str = setting(
        "127.0.0.1",
        "The address to listen on. One that other machines can reach needs --api_key_file or "
        "--open_to_all.",
    )
    port: int = setting(
        8501, "The port to listen on. 0 takes a free one.", checks.between(0, 65535)
    )
    api_key_file: Path | None = setting(
        None, "A file with the key that clients must send as `Authorization: Bearer KEY`."
    )
    open_to_all: bool = setting(
        False, "Accepts requests from anyone who can reach --host, without a key."
    )
    allowed_hosts: Repeated = setting(
        (),
        "A host name that a reverse proxy passes on, beside localhost. Give the flag once for "
        "each. Other names are then refused.",
        flag="allowed_host",
    )
    max_queue: int = setting(
        512,
        "The maximum number of requests that are queued or running. Further ones get status 429.",
        checks.COUNT,
    )
    max_body_bytes: int = setting(
        16 * 2**20, "The largest request body. A larger one gets status 413.", checks.COUNT
    )
    shutdown_timeout: int = setting(
        20,
        "The seconds that requests get to finish after SIGTERM. The process ends at most 5 seconds "
        "later.",
        checks.COUNT,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sources or self.index, "give --model or --index. See --help.")
        require(
            self.index or not self.reranker, "--reranker goes with --index. Give it as --model."
        )
        require(
            not (self.api_key_file and self.open_to_all),
            "--open_to_all means that no key is needed, so leave out it or --api_key_file.",
        )


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(WritingOptions):
    """Converts a checkpoint to the Hugging Face layout or to a keras-nlp preset.

    bert-zoo convert --model=uncased_L-12_H-768_A-12 --output_dir=bert --format=huggingface
    """

    needed = ("output_dir",)
    output_dir: Path | None = setting(None, "The folder to write the converted model to.")
    format: str = setting(
        "huggingface", "The layout to write.", checks.one_of("huggingface", "keras_nlp")
    )
    model: ModelOptions = ModelOptions()


@dataclass(frozen=True, kw_only=True)
class VocabOptions(WritingOptions):
    """Learns a WordPiece or a byte-BPE vocabulary from a corpus.

    bert-zoo vocab --input_file='corpus/*.txt' --vocab_size=30000 --output_dir=tokenizer
    """

    needed, needs_tensorflow = ("output_dir",), False
    output_dir: Path | None = setting(None, "The tokenizer folder to write.")
    vocab_size: int = setting(
        30_000, "The number of tokens to learn, special ones included.", checks.COUNT
    )
    tokenizer_type: str = setting(
        WORDPIECE,
        "The kind of vocabulary: BERT's wordpiece, or RoBERTa's byte_bpe.",
        checks.one_of(WORDPIECE, BYTE_BPE),
    )
    do_lower_case: bool | None = setting(
        None, "Whether to lower-case texts and strip their accents. By default WordPiece does."
    )
    corpus: CorpusOptions


@dataclass(frozen=True, kw_only=True)
class PrepareOptions(WritingOptions):
    """Turns a corpus into records for pre-training.

    bert-zoo prepare --input_file='corpus/*.txt' --tokenizer=bert-base-uncased --output_dir=records
    """

    needed, needs_tensorflow = ("output_dir", "tokenizer"), False
    output_dir: str = setting("", "The folder of records to write.")
    tokenizer: str = setting(
        "", "The tokenizer to use: a folder from `bert-zoo vocab`, or a model.", reads="model"
    )
    do_lower_case: bool | None = like(TokenizerChanges, "do_lower_case")
    add_tokens: str | None = like(TokenizerChanges, "add_tokens")
    num_workers: int | None = setting(
        None, "The number of processes on this machine. By default one for each core.", checks.COUNT
    )
    corpus: CorpusOptions
    preparation: Preparation = Preparation()
    beam: BeamOptions = BeamOptions()


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(RunOptions):
    """Pre-trains a model from scratch, or continues one on your own text.

    bert-zoo pretrain --model=bert-base-uncased --input_file='notes/*.txt' --output_dir=runs/notes
    bert-zoo pretrain --architecture=base --input_file=records --num_train_steps=100000 \\
        --output_dir=runs/base

    --input_file is text, or records. The flags from --packing to --language apply to text.
    """

    common_flags = (
        "model architecture tokenizer input_file output_dir num_train_steps num_train_epochs "
        "learning_rate train_batch_size max_seq_length objective recipe dry_run"
    )
    architecture: str | None = setting(
        None,
        "Starts from random weights, at this size: tiny, mini, small, medium, base, large, or "
        "layers-hidden-heads such as 6-768-12.",
    )
    tokenizer: str | None = like(
        PrepareOptions,
        "tokenizer",
        help="The tokenizer for --architecture. By default that of the records.",
    )
    objective: str | None = like(
        PretrainerSettings,
        "objective",
        help="What is trained: mlm_nsp, mlm or ltr. By default mlm_nsp for records with pairs, and "
        "otherwise mlm.",
    )
    eval_file: str | None = setting(
        None, "Text or records to score. By default the held-out documents.", reads="data"
    )
    num_train_steps: int | None = setting(
        None, "The number of training steps in all.", checks.COUNT
    )
    num_train_epochs: float | None = like(
        TrainingOptions,
        "num_train_epochs",
        help="The number of epochs over the records, instead of --num_train_steps. By default 1.",
    )
    train_batch_size: int = like(TrainingOptions, "train_batch_size", 32)
    seed: int = like(TrainingOptions, "seed", 42)
    first_train_batch_size: int | None = setting(
        None,
        "Starts with batches of this size, which double up to --train_batch_size.",
        checks.COUNT,
    )
    batch_growth_share: float | None = setting(
        None, "The share of steps over which the batch grows. By default 0.1.", checks.RATE
    )
    phase2_input_file: str | None = setting(
        None, "Records with longer sequences, for a second phase at the end.", reads="data"
    )
    phase2_share: float | None = setting(
        None,
        "The second phase's share of the steps. With --phase2_input_file it is by default 0.1.",
        checks.RATE,
    )
    phase2_max_seq_length: int = setting(
        512, "The second phase's sequence length, where the input is text.", checks.COUNT
    )
    phase2_train_batch_size: int | None = setting(
        None, "The second phase's batch size. By default --train_batch_size.", checks.COUNT
    )
    eval_steps: int | None = setting(
        None,
        "The number of training steps between evaluations. By default --save_checkpoints_steps.",
        checks.COUNT,
    )
    max_eval_steps: int = setting(
        100, "The maximum number of batches in each evaluation during the run.", checks.COUNT
    )
    corpus: CorpusOptions
    preparation: Preparation = Preparation()
    recipe: Recipe = Recipe(learning_rate=1e-4)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            bool(self.model.sources) != bool(self.architecture),
            "give --model to continue one, or --architecture to start from scratch.",
        )
        require(
            not (self.model.sources and self.tokenizer),
            "--tokenizer goes with --architecture: a --model has its own.",
        )
        require(
            not (self.num_train_epochs and self.num_train_steps),
            "the run's length is given twice: give --num_train_steps or "
            "--num_train_epochs, and not both.",
        )
        require(
            self.first_train_batch_size or self.batch_growth_share is None,
            "--batch_growth_share goes with --first_train_batch_size.",
        )
        require(
            (self.first_train_batch_size or 0) <= self.train_batch_size,
            "--first_train_batch_size is above --train_batch_size. Lower it too.",
        )


COMMANDS: dict[str, type[Options]] = {
    options.__name__.removesuffix("Options").lower(): options
    for options in (
        *(QuickstartOptions, ModelsOptions, FinetuneOptions, EvaluateOptions, CompareOptions),
        AuditOptions,
        *(PredictOptions, FeaturesOptions, ExportOptions, ServeOptions, ConvertOptions),
        *(IndexOptions, SearchOptions),
        *(VocabOptions, PrepareOptions, PretrainOptions),
    )
}
