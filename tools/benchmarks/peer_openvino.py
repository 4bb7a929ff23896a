"""OpenVINO, set up for latency: in bfloat16 where the processor has it, or in static int8."""

import json
import sys
from typing import Any

import turns
from peer_graphs import INPUTS, converted, network, tokenizing
from turns import Job

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it would report its use


def convert(folder: str, output: str, precision: str, path: str) -> None:
    import openvino

    model, sample = network(folder, output, "sdpa")
    graph = openvino.convert_model(model, example_input=sample, input=[[-1, -1] for _ in INPUTS])
    if precision == "int8":
        import nncf

        texts, tokenize = json.load(sys.stdin), tokenizing({"model": folder})
        samples = nncf.Dataset([tokenize([text]) for text in texts])
        kind = nncf.ModelType.TRANSFORMER
        graph = nncf.quantize(graph, samples, model_type=kind, subset_size=len(texts))
    openvino.save_model(graph, path, compress_to_fp16=False)


def answer(job: Job) -> None:
    import openvino

    path, tokenize = converted(job, __file__, "xml"), tokenizing(job)

    def load() -> Any:
        compiled = openvino.Core().compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
        request = compiled.create_infer_request()
        return lambda texts: request.infer(tokenize(texts))[0]

    turns.time_answers(job, load)


if __name__ == "__main__":
    convert(*sys.argv[1:]) if sys.argv[1:] else turns.serve(answer)
