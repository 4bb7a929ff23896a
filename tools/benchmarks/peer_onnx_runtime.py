"""ONNX Runtime with its fused attention, norms and GELU, in float32 or in dynamic int8."""

import os
import sys
from typing import Any

import turns
from peer_graphs import INPUTS, converted, network, tokenizing
from turns import Job


def convert(folder: str, output: str, precision: str, path: str) -> None:
    import onnx
    import torch
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    model, sample = network(folder, output, "eager")  # the form that its optimizer knows
    axes = {name: {0: "batch", 1: "width"} for name in INPUTS}
    names = {"input_names": [*INPUTS], "output_names": [output]}
    torch.onnx.export(model, sample, path, **names, dynamic_axes=axes, dynamo=False)
    config = model.model.config
    fused = optimizer.optimize_model(path, "bert", config.num_attention_heads, config.hidden_size)
    if not fused.get_fused_operator_statistics()["Attention"]:
        sys.exit("ONNX Runtime did not fuse the attention, so it would not be at its best.")
    fused.save_model_to_file(path)
    if precision == "int8":
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(path, path, extra_options=extra)


def answer(job: Job) -> None:
    import onnxruntime

    path, tokenize = converted(job, __file__, "onnx"), tokenizing(job)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # as many as TensorFlow takes

    def load() -> Any:
        session = onnxruntime.InferenceSession(path, options)
        names = [given.name for given in session.get_inputs()]  # DistilBERT has no segments
        return lambda texts: session.run(None, dict(zip(names, tokenize(texts), strict=False)))[0]

    turns.time_answers(job, load)


if __name__ == "__main__":
    convert(*sys.argv[1:]) if sys.argv[1:] else turns.serve(answer)
