"""What ONNX Runtime and OpenVINO share: a model with its pooling inside, behind `tokenizers`."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from turns import Job

INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_HEADS = {
    "probabilities": "ForSequenceClassification",
    "score": "ForSequenceClassification",
    "entities": "ForTokenClassification",
}


def network(folder: str, output: str, attention: str) -> tuple[Any, tuple[Any, ...]]:
    """A PyTorch module, and inputs to trace it on.

    It gives "probabilities", a "score", the tags of "entities", an "embedding" or the
    "last_hidden_state".
    """
    import torch
    import transformers

    auto = getattr(transformers, f"AutoModel{_HEADS.get(output, '')}")
    model = auto.from_pretrained(folder, attn_implementation=attention)

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, segments: Any) -> Any:
            found = self.model(input_ids=ids, attention_mask=mask, token_type_ids=segments)
            if output in _HEADS:
                return found.logits[:, 0] if output == "score" else found.logits.softmax(-1)
            if output == "last_hidden_state":
                return found.last_hidden_state
            return torch.nn.functional.normalize((found.last_hidden_state * mask[..., None]).sum(1))

    return Whole().eval(), tuple(torch.tensor([[1, 1, 1], [1, 1, 0]]) for _ in INPUTS)


def converted(job: Job, script: str, ending: str) -> Path:
    """By a process of its own, which keeps PyTorch out of this one's memory."""
    path = Path(job["scratch"], f"{job['name']}-{job['precision']}.{ending}")
    if not path.exists():
        arguments = [job["model"], job["output"], job["precision"], str(path)]
        command = [sys.executable, "-W", "ignore", script, *arguments]
        calibration = json.dumps(job["calibration"]).encode()
        subprocess.run(command, input=calibration, stdout=sys.stderr, check=True)
    return path


def tokenizing(job: Job) -> Callable[[list[str]], list[np.ndarray]]:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(Path(job["model"], "tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(job.get("length", 512))

    def tokenize(texts: list[Any]) -> list[np.ndarray]:
        found = tokenizer.encode_batch([tuple(t) if isinstance(t, list) else t for t in texts])
        return [np.array([getattr(row, part) for row in found]) for part in INPUTS.values()]

    return tokenize
