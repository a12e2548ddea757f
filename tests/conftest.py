import gc
from unittest import mock

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # The tensors are too small to gain from more.
gc.set_threshold(100_000)  # Imports leave millions of objects, which each collection walks.


def pytest_collection_modifyitems(items):
    """Files marked `long` go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(scope="module", autouse=True)
def _blank_plots(request):
    """Plots take a third of a tiny run. They are drawn only in files that are marked `plots`."""
    if request.node.get_closest_marker("plots"):
        yield
        return
    with mock.patch("fedcss.report.page.render", lambda plot: {"svg": b""}):
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDCSS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def fresh_cache(tmp_path_factory, monkeypatch):
    """Call it to start again with an empty cache."""

    def empty():
        monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path_factory.mktemp("cache")))

    empty()
    return empty
