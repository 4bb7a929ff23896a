"""Servers on loopback: the real command, or its app in this process."""

import contextlib
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from keras_bert_zoo.server import running
from keras_bert_zoo.server.access import Access
from keras_bert_zoo.server.app import make_app
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.server.monitoring import Monitoring
from keras_bert_zoo.specs.commands import ServeOptions

PATIENCE = 120  # seconds. Nothing is timed, but a fault must not hang the tests


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), PATIENCE)


def raw_request(url, body, length):
    connection = connect(url)
    head = f"POST /v1/models/m:predict HTTP/1.1\r\nHost: localhost\r\n{length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Running(NamedTuple):
    url: str
    process: subprocess.Popen
    log: Path


@contextlib.contextmanager
def started(arguments, **options):
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=log, text=True, **options
        )
        try:
            url = re.search(r"http://\S+", process.stdout.readline())
            assert url, Path(log.name).read_text()
            yield Running(url[0], process, Path(log.name))
        finally:
            process.kill()
            process.wait()


def command(*flags, **options):
    return started([sys.executable, "-m", "keras_bert_zoo", "serve", "--port=0", *flags], **options)


def linked(folder, **versions):
    """The flags that serve these versions under these names."""
    for name, version in versions.items():
        (folder / name).symlink_to(version.parent)
    return [f"--model={folder / name}" for name in versions]


class Gate:
    """Notes the texts of each batch. One with the text "hold" waits until `release`."""

    def __init__(self, runtime):
        self.batches, self._is_open, self._call = [], threading.Semaphore(0), runtime.call
        runtime.call = self

    def __call__(self, request, lane=0):
        texts = list(request.inputs.get("text", ()))
        self.batches.append(texts)
        if any(text.startswith("hold") for text in texts):
            assert self._is_open.acquire(timeout=PATIENCE)
        return self._call(request, lane)

    def release(self):
        self._is_open.release()


class InProcess(NamedTuple):
    url: str
    models: dict
    monitoring: Monitoring

    def post(self, texts, name="m", **options):
        url = f"{self.url}/v1/models/{name}:predict"
        return requests.post(url, json={"instances": texts}, timeout=PATIENCE, **options)

    def metric(self, name, **labels):
        return self.monitoring.registry.get_sample_value(f"bert_zoo_{name}", labels)


@contextlib.contextmanager
def in_process(folders, loads=True, port=0, **flags):
    options, monitoring = ServeOptions(sources=list(folders), **flags), Monitoring()
    models = {n: ServedModel(n, folders[n], monitoring, engine=options.runtime) for n in folders}
    for model in models.values() if loads else ():
        model.refresh()
    app = make_app(models, Access.of(options, options.host), monitoring, options)
    server = running.Server(app, options)
    with running.bound(*running.resolve("127.0.0.1", port)) as listener:
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield InProcess(f"http://127.0.0.1:{listener.getsockname()[1]}", models, monitoring)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
