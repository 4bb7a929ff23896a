"""What turns a model of natural language inference (NLI) into a classifier (Yin et al. 2019)."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.labels import Label
from keras_bert_zoo.specs.settings import Settings

SIGNATURE = "entailment"  # of an export, which takes a text and a hypothesis
NEEDS_PAIRS = (
    "this NLI model judges pairs, so it needs text_pair too. To classify single texts with it, "
    "give it labels of your own, as in --labels=billing,delivery."
)


def _places(labels: Sequence[Label], *beginnings: str) -> list[int]:
    return [
        place for place, label in enumerate(labels) if str(label).lower().startswith(beginnings)
    ]


def is_nli(labels: Sequence[Label]) -> bool:
    return len(labels) in (2, 3) and len(_places(labels, "entail")) == 1


def check_pairs(settings: Settings | None, inputs: Container[str]) -> None:
    """An NLI model would call any single text "entailment"."""
    needs_pair = settings and settings.pairs and is_nli(settings.labels)
    require(not needs_pair or "text_pair" in inputs, NEEDS_PAIRS)


def labels_are_exclusive(multi_label: bool | None, label_count: int) -> bool:
    """A softmax over one label would always give 1, so a lone label gets a sigmoid."""
    return not multi_label and label_count > 1


def label_logits(entailed: Any, contradicted: Any, is_exclusive: bool) -> Any:
    """Exclusive labels compete by entailment. Others weigh that against their own contradiction."""
    return entailed if is_exclusive else entailed - contradicted


class Entailment(NamedTuple):
    nli_labels: Sequence[Label]
    hypothesis_template: str

    @property
    def places(self) -> tuple[int, int]:
        """The indices of entailment and of contradiction among the head's outputs."""
        (entailment,) = _places(self.nli_labels, "entail")
        unnamed = len(self.nli_labels) - 1 if entailment == 0 else 0
        return entailment, next(iter(_places(self.nli_labels, "contra")), unnamed)

    def hypotheses(self, labels: Sequence[Label]) -> list[str]:
        return [self.hypothesis_template.replace("{}", str(label)) for label in labels]
