import gc
import json
import os
import subprocess
import sys

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras_bert_zoo as zoo

# isort: split
import hypothesis
import keras
import tensorflow as tf

from keras_bert_zoo.cli import main
from tests import toy

# For the tests on several replicas. It has to be set before TensorFlow's first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
gc.freeze()  # or each collection would go through all of TensorFlow


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests instead")
    parser.addoption("--traced", action="store_true", help="trace in the tests marked eager too")


def pytest_collection_modifyitems(config, items):
    slow = config.getoption("--slow")
    others = [item for item in items if ("slow" in item.keywords) != slow]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True, scope="module")  # so that it comes before a module's own fixtures
def graph_optimizer(request):
    """Grappler takes a fifth of a small model's time, so only some of the quick tests keep it."""
    folder = request.path.parent.name
    is_kept = request.config.getoption("--slow") or folder in ("layers", "runs", "serving")
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_kept})


@pytest.fixture(autouse=True)
def tracing(request):
    """Tracing takes longer than a few small steps, so some tests go without."""
    is_eager = request.node.get_closest_marker("eager") and not request.config.getoption("--traced")
    tf.config.run_functions_eagerly(bool(is_eager))
    yield
    tf.config.run_functions_eagerly(False)


@pytest.fixture(scope="session")
def micro(tmp_path_factory):
    """Folders of very small random models with real vocabularies, by family."""
    root = tmp_path_factory.mktemp("micro")
    sizes = {"hidden_size": 32, "num_layers": 2, "num_heads": 2, "intermediate_size": 64}
    sizes |= {"initializer_range": 0.1}
    roberta = {"vocab_size": 50265, "max_positions": 514, "first_position": 2, "num_segments": 1}
    families = {
        "bert": ("bert-tiny", {}),
        "roberta": ("roberta-base", roberta | {"layer_norm_epsilon": 1e-5}),
        "distilbert": ("bert-tiny", {"num_segments": 0}),
    }

    def folder(family="bert"):
        if not (root / family).exists():
            keras.utils.set_random_seed(1)
            vocabulary, changes = families[family]
            encoder = zoo.Encoder(zoo.EncoderConfig(family, **sizes, **changes), pooler=False)
            model = zoo.MaskedLM(zoo.Tokenizer.from_pretrained(vocabulary), encoder)
            for variable in model.weights:  # or a misplaced bias or norm would go unseen
                if variable.ndim == 1:
                    variable.assign_add(keras.random.normal(variable.shape, stddev=0.1))
            model.save_pretrained(root / family)
        return root / family

    return folder


@pytest.fixture(scope="session")
def nano(tmp_path_factory):
    """A model and records that are smaller still, for tests that train many times."""
    return toy.make(tmp_path_factory.mktemp("nano"))


@pytest.fixture
def command(capsys):
    """Runs `bert-zoo` in this process, and returns what it printed."""

    def run(name, *arguments, status=0, **flags):
        capsys.readouterr()
        given = [*map(str, arguments), *(f"--{flag}={value}" for flag, value in flags.items())]
        returned = main.run([name, *given])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


@pytest.fixture
def scores():
    """Runs `bert-zoo` as a process of its own, and returns the metrics that it printed."""

    def run(name, **flags):
        given = [f"--{flag}={value}" for flag, value in flags.items()]
        printed = subprocess.check_output([sys.executable, "-m", "keras_bert_zoo", name, *given])
        print(name, *given, printed.decode())
        return json.loads(printed)

    return run
