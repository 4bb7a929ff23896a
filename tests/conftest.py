import contextlib
import functools
import gc
import json
import os
import subprocess
import sys

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# XLA's code runs for a few steps here, so optimizing it would take longer than it saves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# isort: split
import filelock
import hypothesis
import keras
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import session
from keras_bert_zoo.cli import main
from keras_bert_zoo.exporting import verify
from tests import micro_models, resident, toy, tracing
from tests.samples import FAMILY_OF, model_for

# For the tests on several replicas. It has to be set before TensorFlow's first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
gc.freeze()  # or each collection would go through all of TensorFlow
gc.set_threshold(100_000)  # since tracing makes millions of objects, nearly all of which stay

_WHOLE_PROGRAM_FIXTURES = {"command", "exports"}  # which make a test an integration test


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the rest of CI's tests instead")
    parser.addoption("--slow", action="store_true", help="run the slow tests instead")
    parser.addoption("--all", action="store_true", help="run the quick and the thorough tests")
    parser.addoption("--unpatched", action="store_true", help="as if all tests had that mark")


def tier_of(item):
    marked = filter(item.get_closest_marker, ("slow", "thorough", "integration"))
    return next(
        marked, "integration" if _WHOLE_PROGRAM_FIXTURES & {*item.fixturenames} else "quick"
    )


def pytest_collection_modifyitems(config, items):
    tiers = {"integration", "thorough"} if config.getoption("--thorough") else {"quick"}
    if config.getoption("--all"):
        tiers = {"quick", "integration", "thorough"}
    if config.getoption("--slow"):
        tiers = {"slow"}
    config.hook.pytest_deselected(items=[item for item in items if tier_of(item) not in tiers])
    items[:] = [item for item in items if tier_of(item) in tiers]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Sets TensorFlow up by the test's marks, before any fixture of a wider scope is made."""
    tier = tier_of(item)
    as_for_users = item.get_closest_marker("unpatched") or item.config.getoption("--unpatched")
    takes_shortcuts = tier in ("integration", "thorough") and not as_for_users
    # Grappler takes a fifth of a small model's time.
    is_about_graphs = item.path.parent.name in ("layers", "exporting")
    use_grappler(bool(as_for_users or is_about_graphs or tier in ("thorough", "slow")))
    tracing.run_eager_ops_directly(takes_shortcuts)
    with pytest.MonkeyPatch.context() as patch:
        if takes_shortcuts:
            tracing.forget_where_ops_were_made(patch)
            tracing.skip_the_replicas_autotuner(patch)
        if takes_shortcuts and tier == "integration" and not item.get_closest_marker("traced"):
            tracing.trace_late(patch)
        return (yield)


@functools.lru_cache(1)  # so it acts only on a change
def use_grappler(is_used):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_used})


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True, scope="module")
def leftovers():
    """TensorFlow keeps traced graphs for good, and each collection would go through them."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def eager_by_mark(request):
    is_eager = request.node.get_closest_marker("eager") and not request.config.getoption(
        "--unpatched"
    )
    with tracing.eagerly() if is_eager else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def micro(tmp_path_factory):
    """Folders of very small random models with real vocabularies, by family."""
    root = tmp_path_factory.mktemp("micro")

    def folder(family="bert"):
        if not (root / family).exists():
            micro_models.make(family).save_pretrained(root / family)
        return root / family

    return folder


@pytest.fixture(scope="session")
def nano(tmp_path_factory):
    """A model and records that are smaller still, for tests that train many times."""
    return toy.make(tmp_path_factory.mktemp("nano"))


@contextlib.contextmanager
def checks_in_one_process():
    """One process checks all exports, and imports TensorFlow once."""

    def report(version, calls):
        request = {"version": str(version.resolve()), "calls": calls}
        return json.loads(resident.call(sys.executable, session.__file__, request))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verify, "_report_of_session", report)
        yield


@pytest.fixture(autouse=True)
def checks_by_mark(request):
    is_fresh = request.node.get_closest_marker("fresh_process")
    with contextlib.nullcontext() if is_fresh else checks_in_one_process():
        yield


@pytest.fixture(scope="session")
def exports(micro, tmp_path_factory):
    """A task's model and its export, which all workers share and none may change."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    @functools.cache
    def export(task, family, precision):
        source = micro(family)  # which sets a seed of its own when it is first made
        keras.utils.set_random_seed(0)
        model, folder = model_for(task, source), root / f"{task}-{family}-{precision}"
        with filelock.FileLock(f"{folder}.lock"), checks_in_one_process():
            if not (folder / "1").exists():
                zoo.export(model, folder, precision=precision)
        return model, folder / "1"

    return lambda task, family=None, precision="float32": export(
        task, family or FAMILY_OF[task], precision
    )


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
