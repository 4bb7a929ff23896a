import pytest

from tests.samples import SAMPLES
from tests.server import servers


@pytest.fixture(scope="session")
def every_task(exports, tmp_path_factory):
    """The real command with each task's export, under the task's name."""
    versions = {task: exports(task)[1] for task in SAMPLES}
    with servers.command(*servers.linked(tmp_path_factory.mktemp("tasks"), **versions)) as server:
        yield server.url
