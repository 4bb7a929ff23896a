"""Several models of one task that predict together."""

from collections.abc import Sequence
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.scoring import ScoredModel, ScoringInference

# Window by window averaging needs the same windows.
_WINDOW_SETTINGS = ("max_seq_length", "doc_stride", "max_query_length", "max_windows", "max_masks")


class Ensemble:
    """Several models of one task that predict together.

    It averages their probabilities, or for spans their logits. The first model decodes.

    Args:
        members: The models. They must have the same labels.

    >>> members = [zoo.TextRegressor.from_pretrained("bert-tiny") for _ in range(2)]
    >>> zoo.Ensemble(members).predict(["A fine film"]).shape
    (1,)
    """

    def __init__(self, members: Sequence[ScoredModel]) -> None:
        require(members, "an ensemble needs a model, and was given none.")
        self.members = list(members)
        self._made_from: list[ScoringInference] = []
        self._check()

    @property
    def inference(self) -> ScoringInference:
        """Made anew when a member's own is, as after `configure` or `compile`."""
        if self._made_from != (current := [member.inference for member in self.members]):
            self._check()
            self._inference, self._made_from = type(current[0])(list(self.members)), current
        return self._inference

    def _check(self) -> None:
        members, lead = self.members, self.members[0]
        can_average = len(members) == 1 or lead.raw_output == "logits"
        require(can_average, f"{lead.task_name}s cannot be averaged.")
        by_token = lead.settings.slides or not lead.needs_labels
        shared = (
            "labels",
            "document_context",
            "score_activation",
            *(_WINDOW_SETTINGS if by_token else ()),
        )
        for number, member in enumerate(members[1:], 2):
            differs = f"model {number} of the ensemble differs from the first in its"
            require(member.task_name == lead.task_name, f"{differs} task.")
            for name in shared:
                ours, theirs = (getattr(model.settings, name, None) for model in (member, lead))
                require(ours == theirs, f"{differs} {name}: {ours} against {theirs}.")
            require(
                not by_token or member.tokenizer.vocabulary == lead.tokenizer.vocabulary,
                f"{differs} tokenizer, and {lead.task_name} is averaged token by token.",
            )

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Takes what its members' `predict` does, and returns the same form."""
        return self.inference.predict(x, batch_size, None, verbose in ("auto", 1))

    def evaluate(self, x: Any, y: Any = None, batch_size: int | None = None) -> dict[str, Any]:
        """Scores the ensemble, and returns a dict with the keys of metrics.json."""
        return self.inference.evaluate(x, y, batch_size=batch_size)[0]
