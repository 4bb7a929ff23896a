"""The papers' comparisons, as what each row changes of one baseline."""

import dataclasses
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    objective: str = "mlm_nsp"
    packing: str = "segment_pair"
    masking: str = "dynamic"
    size: tuple[float, float, float] = (1, 1, 1)  # factors on layers, width and heads
    batch: int = 1  # a factor on the batch, which divides the steps
    rate: float = 1.0
    steps: float = 1.0
    half_of_data: bool = False
    finetuning: tuple[str, ...] = ()  # flags for a token or span head
    flags: tuple[str, ...] = ()  # for `pretrain`
    first_batch: float | None = None  # a factor on the batch, from which that grows
    time: float | None = None  # in place of `steps`, a factor on the first row's CPU time


_MLM = Row("", objective="mlm", packing="full_sentences")
_LTR = Row("left to right", objective="ltr")


def _roberta(name: str, **changes: object) -> Row:
    return dataclasses.replace(_MLM, name=name, **changes)  # type: ignore[arg-type]


def _modernbert(name: str, time: float) -> Row:
    flags = ("--family=modernbert", "--masked_lm_prob=0.3", "--adam_beta2=0.98")
    schedule = ("--warmup_proportion=0.06", "--decay_share=0.2")
    return _roberta(name, flags=flags + schedule, first_batch=1 / 4, time=time)


def _features(layers: str) -> Row:
    flags = ("--freeze_encoder", "--bilstm_layers=2", f"--feature_layers={layers}")
    return Row(f"frozen, {layers}", finetuning=flags)


STUDIES = {
    "objectives": [
        Row("masked LM and next sentence"),
        Row("no next sentence", objective="mlm"),
        _LTR,
        dataclasses.replace(_LTR, name="left to right, BiLSTM", finetuning=("--bilstm_layers=1",)),
    ],
    # At --architecture=12-768-12, these are the paper's six.
    "sizes": [
        Row("", size=size)
        for size in (
            (1 / 4, 1, 1),
            (1 / 2, 1, 1 / 4),
            (1 / 2, 1, 1),
            (1, 1, 1),
            (1, 4 / 3, 4 / 3),
            (2, 4 / 3, 4 / 3),
        )
    ],
    "masking": [Row("static", masking="static"), Row("dynamic")],
    "formats": [
        Row("segment pairs"),
        Row("sentence pairs", packing="sentence_pair"),
        _roberta("full sentences"),
        _roberta("document sentences", packing="doc_sentences"),
    ],
    "batches": [
        _roberta("batch x1"),
        _roberta("batch x8", batch=8, rate=7),
        _roberta("batch x32", batch=32, rate=10),
    ],
    "data": [
        _roberta("half of the data", half_of_data=True),
        _roberta("all data"),
        _roberta("all data, steps x3", steps=3),
        _roberta("all data, steps x5", steps=5),
    ],
    "recipes": [
        Row("BERT", masking="static", time=1),
        _roberta("RoBERTa", flags=("--adam_beta2=0.98", "--warmup_proportion=0.06"), time=1),
        _modernbert("ModernBERT", time=1),
        _modernbert("ModernBERT, half the time", time=0.5),
    ],
    "features": [
        Row("fine-tuned"),
        *map(
            _features,
            (
                "embeddings",
                "second_to_last",
                "last",
                "sum_last_four",
                "concat_last_four",
                "sum_all",
            ),
        ),
    ],
}
