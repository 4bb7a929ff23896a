import io
import json
import os
import pickle
import random
import shutil
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.formats import pickles, sources
from keras_bert_zoo.formats.torch_files import TorchFile
from tests import reference
from tests.samples import TEXTS, model_for

FORMS = ("zip", "older", "protocol4")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    return folder, reference.run("torch_files", output=folder)


def read_all(path):
    file = TorchFile(path)
    return {name: file.read(name) for name in file.tensors}


def with_pickle(source, change, path):
    """A copy of a file in the zip form, with a right checksum for its changed pickle."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data) if name.endswith("data.pkl") else data)
    return path


@pytest.mark.integration
@pytest.mark.parametrize("form", FORMS)
def test_shared_strided_and_16_bit_tensors_are_pytorchs(saved, form):
    folder, expected = saved
    found = read_all(folder / f"{form}.bin")
    assert {
        n: [list(a.shape), a.astype(float).ravel().tolist()] for n, a in found.items()
    } == expected


@pytest.fixture(scope="module")
def models(micro, tmp_path_factory):
    """By form, a model and its folder."""
    root, dense = tmp_path_factory.mktemp("bin"), {"units": 4, "activation": "tanh"}
    made = {
        "older": model_for("text-classification", micro()),
        "zip": model_for(
            "embedding", micro(), dense_layers=[dense | {"has_bias": True, "adds_input": False}]
        ),
    }
    for form, model in made.items():
        model.save_pretrained(root / "safe" / form)
    reference.run("torch_files", output=root, models={f: root / "safe" / f for f in made})
    return {form: (model, root / form) for form, model in made.items()}


@pytest.mark.integration
@pytest.mark.parametrize("form", FORMS[:2])
def test_a_model_with_only_pytorch_files_answers_the_same(models, form):
    model, folder = models[form]
    assert not list(folder.rglob("*.safetensors"))
    np.testing.assert_array_equal(zoo.load(folder).predict(TEXTS), model.predict(TEXTS))


@pytest.mark.integration
def test_shards_load_and_a_file_in_the_original_layout_beside_them_is_passed_over(models, tmp_path):
    model, source = models["older"]
    folder = shutil.copytree(source, tmp_path / "model")
    shard = (folder / "pytorch_model.bin").rename(folder / "pytorch_model-1-of-1.bin")
    index = {"weight_map": dict.fromkeys(TorchFile(shard).tensors, shard.name)}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    shutil.copy(folder / "config.json", folder / "bert_config.json")
    np.testing.assert_array_equal(zoo.load(folder).predict(TEXTS), model.predict(TEXTS))


@pytest.mark.integration
@pytest.mark.parametrize("has_both", [False, True])
def test_pytorch_files_are_downloaded_only_where_there_are_no_safetensors(
    models, monkeypatch, tmp_path, has_both
):
    from huggingface_hub.utils import filter_repo_objects

    hub, cache = shutil.copytree(models["zip"][1], tmp_path / "hub"), tmp_path / "cache"
    if has_both:
        shutil.copy(models["zip"][1].parent / "safe/zip/model.safetensors", hub)

    def download(_, allow_patterns, **__):
        names = [str(path.relative_to(hub)) for path in hub.rglob("*") if path.is_file()]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hub / name, cache / name)
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert sources.read_checkpoint("owner/name").settings["dense_layers"]
    assert (cache / "pytorch_model.bin").exists() != has_both


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.integration
@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_names_another_callable_is_refused_unrun(saved, tmp_path, protocol):
    trap = pickle.dumps({"weight": Trap(tmp_path / "ran")}, protocol)
    (tmp_path / "bare.bin").write_bytes(trap)
    zipped = with_pickle(saved[0] / "zip.bin", lambda _: trap, tmp_path / "zipped.bin")
    for path in (tmp_path / "bare.bin", zipped):
        with pytest.raises(InputError, match=r"mkdir.* was not run" if protocol else "opcode"):
            TorchFile(path)
    assert not (tmp_path / "ran").exists()
    pickle.loads(trap)
    assert (tmp_path / "ran").exists()  # so the trap was a real one


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("module", r"names 'torch\.nn\.modules\.linear\.Linear'"),
        ("nested", "something other than tensors"),
        ("expanded", "wide repeats its values"),
    ],
)
def test_what_is_no_plain_weights_is_refused(saved, name, message):
    with pytest.raises(InputError, match=f"{name}.bin: .*{message}"):
        read_all(saved[0] / f"{name}.bin")


@pytest.mark.integration
def test_a_tar_file_a_pointer_and_a_changed_value_are_named(saved, tmp_path):
    with tarfile.open(tmp_path / "tar file", "w") as archive:
        archive.addfile(tarfile.TarInfo("pickle"))
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    value = np.float32(saved[1]["bias"][1][0]).tobytes()
    (tmp_path / "CRC").write_bytes((saved[0] / "zip.bin").read_bytes().replace(value, bytes(4)))
    for cause in ("tar file", "pointer", "CRC"):
        with pytest.raises(InputError, match=f"{cause}: .*{cause}"):
            TorchFile(tmp_path / cause)


BOMBS = {
    "a far memo": b"\x80\x02}r\xff\xff\xff\x7f.",
    "a long string": b"\x80\x02X\xff\xff\xff\x7fab",
    "a key that doubles": b"\x80\x02})q\x00" + b"h\x00\x86q\x00" * 200 + b"Ns.",
    "deep nesting": b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.",
    "a long pickle": b"\x80\x02" + b"}" * 2**23 + b".",
}


@pytest.mark.integration
@pytest.mark.parametrize("name", BOMBS)
def test_a_pickle_that_asks_for_much_is_refused_in_little_memory(saved, tmp_path, name):
    path = with_pickle(saved[0] / "zip.bin", lambda _: BOMBS[name], tmp_path / "a.bin")
    tracemalloc.start()
    with pytest.raises(InputError):
        TorchFile(path)
    assert tracemalloc.get_traced_memory()[1] < 30e6
    tracemalloc.stop()


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at, size = chance.randrange(len(data)), chance.choice([1, 1, 1, 4, 30])
        source = chance.randrange(len(data))
        options = [chance.randbytes(size), b"\xff" * size, b"", data[source : source + size]]
        data[at : at + chance.choice([size, size, 0])] = chance.choice(options)
    return bytes(data)


@pytest.mark.integration
@pytest.mark.parametrize("form", [*FORMS, "its pickle"])
def test_a_damaged_file_is_read_or_refused_in_little_memory(saved, tmp_path, form):
    """A change to a value or a name can leave a good file."""
    source = saved[0] / f"{form if form in FORMS else 'zip'}.bin"
    chance, path, refused = random.Random(0), tmp_path / "a.bin", 0
    tracemalloc.start()
    for _ in range(400):
        if form in FORMS:
            path.write_bytes(mutated(source.read_bytes(), chance))
        else:
            with_pickle(source, lambda data: mutated(data, chance), path)
        try:
            assert all(array.size <= 24 for array in read_all(path).values())
        except InputError as error:
            refused += str(error).startswith(str(path))
    assert refused > 200 and tracemalloc.get_traced_memory()[1] < 30e6
    tracemalloc.stop()


@pytest.mark.integration
@pytest.mark.parametrize("form", FORMS[:2])
def test_a_file_that_is_cut_anywhere_is_refused(saved, tmp_path, form):
    data = (saved[0] / f"{form}.bin").read_bytes()
    for size in range(len(data) - 1, -1, -13):
        (tmp_path / "a.bin").write_bytes(data[:size])
        with pytest.raises(InputError, match=r"damaged or truncated|was not run"):
            TorchFile(tmp_path / "a.bin")


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.text(max_size=5),
        lambda inner: (
            st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner)
        ),
        max_leaves=12,
    ),
    st.integers(2, 5),
)
def test_plain_data_is_read_as_pickle_reads_it(value, protocol):
    assert pickles.Reader({}, id).read(io.BytesIO(pickle.dumps(value, protocol))) == value
