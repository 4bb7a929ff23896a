"""ONNX Runtime with its fused attention, norms and GELU, behind the `tokenizers` package."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import turns
from turns import Job

INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def convert(folder: str, path: str) -> None:
    import torch
    import transformers
    from onnxruntime.transformers import optimizer

    # Its graph optimizer knows the plain form of attention.
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, attn_implementation="eager"
    )

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.model(**dict(zip(INPUTS, inputs, strict=True))).logits.softmax(1)

    sample = torch.tensor([[1, 1, 1], [1, 1, 0]])
    axes = {name: {0: "batch", 1: "width"} for name in INPUTS}
    arguments = tuple(sample.clone() for _ in INPUTS)
    torch.onnx.export(
        Logits().eval(), arguments, path, input_names=list(INPUTS), dynamic_axes=axes, dynamo=False
    )
    sizes = (model.config.num_attention_heads, model.config.hidden_size)
    fused = optimizer.optimize_model(path, "bert", *sizes)
    if not fused.get_fused_operator_statistics()["Attention"]:
        sys.exit("ONNX Runtime did not fuse the attention, so it would not be at its best.")
    fused.save_model_to_file(path)


def answer(job: Job) -> None:
    import onnxruntime
    import tokenizers

    path = Path(f"{job['model']}.onnx")
    if not path.exists():  # in a process of its own, which keeps PyTorch out of this one's memory
        command = [sys.executable, "-W", "ignore", __file__, job["model"], str(path)]
        subprocess.run(command, stdout=sys.stderr, check=True)
    tokenizer = tokenizers.Tokenizer.from_file(str(Path(job["model"], "tokenizer.json")))
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # as many as TensorFlow takes

    def ask(session: Any, texts: list[str]) -> np.ndarray:
        found = tokenizer.encode_batch(texts)
        feed = {
            name: np.array([getattr(row, part) for row in found]) for name, part in INPUTS.items()
        }
        return session.run(None, feed)[0]

    turns.time_answers(job, lambda: partial(ask, onnxruntime.InferenceSession(path, options)))


if __name__ == "__main__":
    convert(*sys.argv[1:]) if sys.argv[1:] else turns.serve(answer)
