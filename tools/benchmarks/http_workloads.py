"""`bert-zoo serve` over loopback: beside infinity and the export in process, and under strain."""

import asyncio
import collections
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import requests
from http_load import Server, latencies, serving
from serving_workloads import ServingWorkloads
from soak import Soak
from workloads import BERT_ZOO

from keras_bert_zoo.formats.sources import locate

_TOOLS = Path(__file__).parents[1]
_CLIENTS, _BATCH = 16, 32
_PEERS_BATCH_SIZES = (2, 4, 8, 16)
_PREDICT, _EMBEDDINGS = "/v1/models/m:predict", "/v1/embeddings"


def _embedding_requests(texts: Sequence[str]) -> list[dict[str, str]]:
    return [{"model": "m", "input": text, "encoding_format": "base64"} for text in texts]


class HttpWorkloads(ServingWorkloads):
    def _served_as_m(self, version: str) -> list[str]:
        link = Path(version).parent / "link/m"
        if not link.exists():
            link.parent.mkdir()
            link.symlink_to(Path(version).parent)
        return [*BERT_ZOO, "serve", f"--model={link}"]

    def _infinity(self, model: str, texts: Sequence[str]) -> list[Any]:
        """Its command with ONNX Runtime's fused int8, at the batch size that is fastest here."""
        folder = self._scratch / f"infinity-{Path(model).name}"
        if not folder.exists():
            script = Path(__file__).with_name("peer_onnx_runtime.py")
            shutil.copytree(
                model, folder, ignore=lambda _, names: [n for n in names if "onnx" in n]
            )
            converting = [
                str(script),
                model,
                "last_hidden_state",
                "int8",
                f"{folder}/quantized.onnx",
            ]
            subprocess.check_output([self._options.peer_python, "-W", "ignore", *converting])
        programs = subprocess.check_output([_TOOLS / "environment", "infinity"], text=True).strip()
        # optimum finds the file only by a bare name, so it runs in that folder.
        command = ["env", f"--chdir={folder}", f"{programs}/infinity_emb", "v2"]
        command += ["--model-id=.", "--served-model-name=m"]
        command += ["--engine=optimum", "--device=cpu", "--onnx-disable-optimize"]
        command += ["--pooling-method=mean", "--no-model-warmup", "--no-bettertransformer"]
        command += ["--url-prefix=/v1", "--log-level=error"]
        rates = {}
        for size in _PEERS_BATCH_SIZES:
            with serving(*command, f"--batch-size={size}") as server:
                latencies(server, _EMBEDDINGS, _embedding_requests(texts[:_BATCH]), _CLIENTS)
                _, seconds = latencies(server, _EMBEDDINGS, _embedding_requests(texts), _CLIENTS)
            rates[size] = round(len(texts) / seconds, 1)
        print(f"infinity's requests a second, by its batch size: {rates}")
        return [*command, f"--batch-size={max(rates, key=rates.__getitem__)}"]

    def _many_clients(
        self, sides: dict[str, Server], job: dict[str, Any], texts: list[str]
    ) -> None:
        batches = [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
        rounds = self._options.rounds
        in_process = self._ours(job | {"requests": batches * (1 + rounds), "warm_up": len(batches)})
        timed = collections.defaultdict[str, list[Any]](list)
        for _ in range(1 + rounds):  # the first is the warm-up
            for name, server in sides.items():
                timed[name].append(
                    latencies(server, _EMBEDDINGS, _embedding_requests(texts), _CLIENTS)
                )
            if len(timed[name]) > 1:
                in_process.work(len(batches))
        in_process.process.communicate()
        print(
            "\n| side | requests a second | median ms | p99 ms | GB |", "| --- " * 5 + "|", sep="\n"
        )
        for name, (_, *runs) in timed.items():
            rate = rounds * len(texts) / sum(seconds for _, seconds in runs)
            median, p99 = 1000 * np.quantile([each for each, _ in runs], [0.5, 0.99])
            print(
                f"| {name} | {rate:.1f} | {median:.0f} | {p99:.0f} | {sides[name].gigabytes:.2f} |"
            )
        print(
            f"| in process, batches of 32 | {rounds * len(texts) / sum(in_process.seconds):.1f} |"
        )

    def _one_client(self, server: Server, job: dict[str, Any]) -> None:
        rows = self._short_rows()
        in_process, served = self._ours(job | {"requests": rows, "warm_up": 100}), []
        latencies(server, _PREDICT, [{"instances": row} for row in rows[:100]], 1)
        for start in range(100, len(rows), 20):
            contents = [{"instances": row} for row in rows[start : start + 20]]
            served += latencies(server, _PREDICT, contents, 1)[0]
            in_process.work(len(contents))
        in_process.process.communicate()
        medians = [1000 * np.median(side) for side in (served, in_process.seconds)]
        print("\nOne client: {:.2f} ms, and in process {:.2f} ms.\n".format(*medians))

    def serve(self) -> None:
        """int8 embedders behind HTTP, one SST-2 text in a request: 16 clients, then one"""
        for name, count in (("all-MiniLM-L6-v2", 864), (self._options.model, 256)):
            model, texts = str(locate(name)), self._sentences()[:count]
            export = self._export(model, "int8", "--task=embedding", "--pooling=mean")
            job: dict[str, Any] = {"kind": "answer", "export": export, "output": "embedding"}
            peer_command = self._infinity(model, texts[: count // 2])
            with serving(*self._served_as_m(export)) as ours, serving(*peer_command) as peer:
                print(f"{name}: ours has {ours.gigabytes:.2f} GB once it is warm.")
                _check_cosine([ours, peer], texts[:_BATCH])
                self._many_clients({"ours": ours, "infinity": peer}, job, texts)
                self._one_client(ours, job)

    def soak(self) -> None:
        """ten minutes of good requests beside every kind of strain, with three swaps"""
        texts, file = self._sentences(), self._file_of(872, "dev")
        models = ("all-MiniLM-L6-v2", "bert-tiny")
        versions = [self._export(self._classifier_on(model), "float32") for model in models]
        nli, expected = self._export("cross-encoder/nli-deberta-v3-xsmall", "int8"), []
        for version in versions:
            asking = [*BERT_ZOO, "predict", f"--model={version}", f"--input_file={file}"]
            lines = subprocess.check_output(asking).splitlines()
            expected.append([json.loads(line)["probabilities"] for line in lines])
        shutil.rmtree(folder := self._scratch / "m", ignore_errors=True)
        shutil.copytree(versions[0], folder / "1")

        def publish(version: str, number: int) -> None:
            shutil.copytree(version, folder / ".partial").rename(folder / str(number))

        swaps = {
            3: lambda: publish(versions[1], 2),
            4: lambda: shutil.rmtree(folder / "2"),
            6: lambda: publish(versions[0], 3),
            7: lambda: publish(nli, 4),  # which would break clients, and so stays out
        }
        shutil.copytree(nli, self._scratch / "nli", dirs_exist_ok=True)
        models_flags = [f"--model={folder}", f"--model={self._scratch / 'nli'}"]
        with serving("prlimit", "--nofile=1024", *BERT_ZOO, "serve", *models_flags) as server:
            asyncio.run(Soak(server, texts, np.array(expected)).run(swaps))


def _check_cosine(servers: Sequence[Server], texts: Sequence[str]) -> None:
    content = {"model": "m", "input": texts}
    replies = (
        requests.post(f"http://127.0.0.1:{s.port}{_EMBEDDINGS}", json=content) for s in servers
    )
    vectors = np.array([[item["embedding"] for item in reply.json()["data"]] for reply in replies])
    ours, theirs = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    cosine = (ours * theirs).sum(axis=1).mean()
    if cosine < 0.8:  # the peer's int8 is coarse on BERT-base
        sys.exit(f"The two servers' vectors have a mean cosine of only {cosine:.3f}.")
    print(f"The two servers' vectors have a mean cosine of {cosine:.3f}.")
