"""transformers on xla_run.py's batches: in bfloat16, with fast attention and fused AdamW."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from xla_programs import Program

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _grouped(batches: Sequence[Sequence[np.ndarray]]) -> list[Any]:
    """The same rows, sorted by length across all batches."""
    columns = [np.concatenate(column) for column in zip(*batches, strict=True)]
    parts = np.split(np.argsort(columns[2]), len(batches))
    return [[column[rows] for column in columns] for rows in parts]


def _inputs(kind: str, batch: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
    ids, _, lengths, *others = (torch.from_numpy(np.array(array)).long() for array in batch)
    width = int(lengths.max())
    inputs = {"input_ids": ids[:, :width].contiguous()}
    if lengths.min() < width:  # without a mask, it can take flash attention
        inputs["attention_mask"] = torch.arange(width) < lengths[:, None]
    if kind == "finetune":
        inputs["labels"] = others[0]
    elif kind == "pretrain":
        positions, targets = others[:2]
        targets = targets.where(targets >= 0, -100)
        inputs["labels"] = torch.full_like(ids, -100).scatter(1, positions, targets)
    return {name: values.to(_DEVICE) for name, values in inputs.items()}


class Peer:
    def __init__(
        self, program: Program, batches: Sequence[Any], is_compiled: bool, is_grouped: bool
    ) -> None:
        if _DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
        head = "MaskedLM" if program.kind == "pretrain" else "SequenceClassification"
        config = transformers.BertConfig(**program.sizes, attn_implementation="sdpa")
        self._model = getattr(transformers, f"BertFor{head}")(config).to(_DEVICE)
        self._trains = program.kind != "predict"
        if not self._trains:
            self._model.eval().bfloat16()
        self._optimizer = torch.optim.AdamW(self._model.parameters(), 2e-5, fused=True)
        self._forward = torch.compile(self._model) if is_compiled else self._model
        ordered = _grouped(batches) if is_grouped else batches
        self.batches = [_inputs(program.kind, batch) for batch in ordered]

    def __call__(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        if not self._trains:
            with torch.inference_mode():
                return self._forward(**batch).logits
        with torch.autocast(_DEVICE, torch.bfloat16):
            loss = self._forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss

    def wait(self, _: Any) -> None:
        if _DEVICE == "cuda":
            torch.cuda.synchronize()

    @property
    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if _DEVICE == "cuda" else 0
