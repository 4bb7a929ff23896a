"""New, damaged and removed versions in a folder that is being served."""

import gc
import json
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import memory
from keras_bert_zoo.exporting import compatibility
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.server.monitoring import Monitoring
from tests.samples import TEXTS, assert_same, model_for
from tests.server import servers
from tests.server.servers import until

pytestmark = pytest.mark.integration


def publish(version, place):
    shutil.copytree(version, place.with_name(".partial")).rename(place)


def flip_a_weight(version):
    (path,) = version.glob("variables/*.data-*")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGES = [
    flip_a_weight,
    lambda version: (version / "saved_model.pb").write_bytes(b"\x08"),
    lambda version: (version / "saved_model.pb").unlink(),
    lambda version: (version / "assets.extra/tf_serving_warmup_requests").write_bytes(b"\0" * 40),
    lambda version: (version / "assets.extra/keras_bert_zoo.json").write_text("{}"),
]


def test_under_load_a_version_comes_in_a_bad_one_stays_out_and_removing_rolls_back(
    exports, tmp_path
):
    first, second = (exports("text-classification", precision=p)[1] for p in ("float32", "int8"))
    scores = [zoo.Predictor(version)(["Good"])[0]["score"] for version in (first, second)]
    publish(first, tmp_path / "m/1")
    with servers.command(f"--model={tmp_path / 'm'}") as server, ThreadPoolExecutor(2) as pool:
        url, has_ended = f"{server.url}/v1/models/m", threading.Event()

        def states():
            listed = requests.get(url).json()["model_version_status"]
            return {entry["version"]: entry["state"] for entry in listed}

        def keep_asking(numbers):
            while not has_ended.wait(0.05):
                reply = requests.post(f"{url}:predict", json={"instances": ["Good"]}).json()
                number = 1 + np.abs(np.subtract(scores, reply["predictions"][0]["score"])).argmin()
                numbers += [number] if numbers[-1:] != [number] else []

        met = [[], []]  # by each client, in their order
        clients = [pool.submit(keep_asking, numbers) for numbers in met]
        try:
            publish(second, tmp_path / "m/2")
            until(lambda: states() == {"2": "AVAILABLE"})
            flip_a_weight(shutil.copytree(first, tmp_path / "damaged"))
            publish(tmp_path / "damaged", tmp_path / "m/3")
            publish(exports("token-classification")[1], tmp_path / "m/4")
            until(lambda: states() == {"4": "END", "3": "END", "2": "AVAILABLE"})
            shutil.rmtree(tmp_path / "m/2")
            until(lambda: states() == {"4": "END", "3": "END", "1": "AVAILABLE"})
            assert (
                requests.post(f"{url}/versions/2:predict", json={"inputs": [""]}).status_code == 404
            )
            until(lambda: met == [[1, 2, 1]] * 2)
        finally:
            has_ended.set()
        assert [client.result() for client in clients] == [None, None]
        assert server.log.read_text().count("Error: Version 3 of m is not served") == 1
        assert "would break: it is text-classification, and this is token" in server.log.read_text()


@pytest.mark.parametrize("engine", ["tensorflow", "litert"])
def test_any_damage_is_reported_until_it_is_mended_and_an_old_version_is_freed(
    exports, tmp_path, engine
):
    sound = exports("token-classification")[1]  # of which LiteRT reads the warm-up file too
    for number, damage in enumerate(DAMAGES, 2):
        damage(shutil.copytree(sound, tmp_path / str(number)))
    publish(sound, tmp_path / "1")
    model = ServedModel("m", tmp_path, Monitoring(), engine=engine)
    model.refresh()
    assert model.current.number == 1 and sorted(model.failures) == [2, 3, 4, 5, 6]
    assert all(str(tmp_path / str(n)) in failure.cause for n, failure in model.failures.items())

    loaded = model.current.export._loaded
    old = weakref.ref(loaded.session if engine == "tensorflow" else loaded._interpreters)
    del loaded
    shutil.copytree(sound, tmp_path / "4", dirs_exist_ok=True)
    model.refresh()
    gc.collect()
    assert model.current.number == 4 and 4 not in model.failures and old() is None

    shutil.rmtree(tmp_path)
    model.refresh()
    assert model.current.number == 4


def test_a_new_version_takes_over_the_old_ones_threads_and_its_memory_is_given_back(
    exports, tmp_path, monkeypatch
):
    releases, sound = [], exports("text-classification")[1]
    monkeypatch.setattr(memory, "release_freed", lambda: releases.append(gc.collect()))
    publish(sound, tmp_path / "1")
    model = ServedModel("m", tmp_path, Monitoring(), engine="tensorflow")
    model.refresh()
    in_a_request, threads = model.current, set(os.listdir("/proc/self/task"))
    publish(sound, tmp_path / "2")
    model.refresh()
    assert model.current.number == 2 and set(os.listdir("/proc/self/task")) <= threads

    releases.clear()
    model.refresh()
    assert not releases
    del in_a_request
    model.refresh()
    assert len(releases) == 1


def test_under_litert_an_old_version_leaves_no_thread_and_no_mapped_file(exports, tmp_path):
    def held():
        maps = Path("/proc/self/maps").read_text()
        return len(os.listdir("/proc/self/task")), maps.count("/model.packed (deleted)")

    sound, model = exports("text-classification")[1], ServedModel("m", tmp_path, Monitoring())
    for number in range(1, 5):
        publish(sound, tmp_path / str(number))
        model.refresh()
        model.current.export.predict_batch({"text": TEXTS * 20})
        if number == 1:
            threads, files = held()
    until(lambda: held()[0] <= threads and 0 < held()[1] <= files)


def test_a_folder_with_no_sound_version_ends_the_command(exports, command, tmp_path):
    DAMAGES[1](shutil.copytree(exports("text-classification")[1], tmp_path / "m/7"))
    printed = command("serve", model=tmp_path / "m/7", port=0, status=1).err
    assert "Version 7 of m is not served" in printed and "no version that loads" in printed


@pytest.mark.thorough
def test_a_model_folder_is_exported_by_itself(nano, tmp_path):
    model = model_for("text-classification", nano.model)
    model.save_pretrained(tmp_path / "my run")
    with servers.command("--model=my run", cwd=tmp_path) as server:
        assert json.loads(requests.get(f"{server.url}/v1/models").text)["models"] == ["my_run"]
        assert_same(zoo.Predictor(server.url)(TEXTS), zoo.Predictor(model)(TEXTS))
    assert [path.name for path in tmp_path.iterdir()] == ["my run"]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_new_export_is_checked_against_the_version_that_a_server_stays_with(
    exports, tmp_path, damage
):
    for number in "12":
        publish(exports("text-classification")[1], tmp_path / number)
    assert compatibility.served_version(tmp_path) == tmp_path / "2"
    damage(tmp_path / "2")
    assert compatibility.served_version(tmp_path) == tmp_path / "1"
