"""What the tasks that read every token of a long text have in common."""

from dataclasses import dataclass
from typing import ClassVar

from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.settings import EncoderConfig
from keras_bert_zoo.tasks.base import Settings


@dataclass(frozen=True)
class WindowSettings(Settings):
    slides: ClassVar[bool] = True

    doc_stride: int = 128  # the step between windows, not their overlap
    max_windows: int | None = None  # per example
    feature_layers: str = "last"
    bilstm_layers: int = 0
    bilstm_size: int = 768  # both directions together

    def __post_init__(self) -> None:
        require(self.doc_stride > 0, "doc_stride must be positive.")
        require(self.max_windows is None or self.max_windows > 0, "max_windows must be positive.")
        require(
            self.feature_layers in heads.FEATURE_LAYERS,
            f"feature_layers must be one of {listing(heads.FEATURE_LAYERS)}.",
        )
        require(self.bilstm_layers >= 0, "bilstm_layers must be 0 or more.")
        require(self.bilstm_size > 0 and self.bilstm_size % 2 == 0, "bilstm_size must be even.")

    def make_head(self, config: EncoderConfig, outputs: int, dropout_rate: float) -> heads.Head:
        return heads.TokenHead(
            config, outputs, dropout_rate, self.feature_layers, self.bilstm_layers, self.bilstm_size
        )
