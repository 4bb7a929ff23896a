"""The Dockerfile's steps and its entry point, with no container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import keras_bert_zoo as zoo
from tests.manual import ROOT, blocks
from tests.samples import assert_same
from tests.server import servers

pytestmark = pytest.mark.thorough
STEPS = re.findall(r"(?m)^([A-Z]+) (.*)", (ROOT / "container/Dockerfile").read_text())
REQUEST = blocks("containers", "json")[0][1]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The entry point and its environment, from the copied files alone.

    Only the dependencies and the user are this machine's own.
    """
    root = tmp_path_factory.mktemp("image")
    for step, arguments in STEPS:
        words = arguments.replace("/opt/", f"{root}/opt/").split()
        for source in words[:-1] if step == "COPY" else ():
            Path(words[-1].rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-R", ROOT / source, words[-1]], check=True)
        if step == "RUN" and words[0] == "python":
            here = ["--quiet", "--no-deps", "--no-compile", f"--target={root}/site"]
            subprocess.run([sys.executable, *words[1:], *here], check=True)
    variables = {"PATH": f"{root}/site/bin:{os.defpath}", "PYTHONPATH": f"{root}/site"}
    entry_point = json.loads(dict(STEPS)["ENTRYPOINT"].replace("/opt/", f"{root}/opt/"))
    return entry_point, os.environ | variables | {"BERT_ZOO_HOST": "127.0.0.1"}


@pytest.fixture
def version(exports):
    return exports("text-classification")[1]


def assert_answers(url, version):
    reply = requests.post(url, data=REQUEST, headers={"Content-Type": "application/json"})
    assert_same(reply.json(), {"predictions": zoo.Predictor(version)(["Good food."])})
    assert "other is not supported" in requests.post(url, json={"parameters": {"other": 1}}).text


def test_as_vertex_ai_runs_it(image, version):
    (entry_point, variables), route = image, "/v1/endpoints/12/deployedModels/34"
    variables = variables | {
        "AIP_HTTP_PORT": (port := str(servers.free_port())),
        "AIP_HEALTH_ROUTE": route,
        "AIP_PREDICT_ROUTE": f"{route}:predict",
        "AIP_STORAGE_URI": f"file://{version.parent}",  # which takes the path that gs:// does
    }
    with servers.started(entry_point, env=variables) as server:
        assert server.url.endswith(f":{port}") and requests.get(server.url + route).ok
        assert_answers(f"{server.url}{route}:predict", version)


def test_as_sagemaker_runs_it(image, version, tmp_path):
    (entry_point, variables), port = image, str(servers.free_port())
    shutil.copytree(version.parent, tmp_path / "model")
    variables = variables | {"SAGEMAKER_BIND_TO_PORT": port, "SM_MODEL_DIR": f"{tmp_path}/model"}
    with servers.started([*entry_point, "serve"], env=variables) as server:
        assert server.url.endswith(f":{port}")
        assert requests.get(f"{server.url}/ping").ok and requests.post(f"{server.url}/ping").ok
        assert_answers(f"{server.url}/invocations", version)
        server.process.terminate()
        assert server.process.wait(servers.PATIENCE) == 0


def test_elsewhere_it_is_open_only_if_it_is_told_to_be_and_its_user_is_not_root(image):
    entry_point, variables = image
    ended = subprocess.run(
        [*entry_point, "serve", "--model=m"],
        env=variables | {"BERT_ZOO_HOST": ""},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1 and "Give --api_key_file, or --open_to_all" in ended.stderr
    user = dict(STEPS)["USER"]
    assert int(user) > 0 and any(f"useradd --uid {user} " in arguments for _, arguments in STEPS)
