import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # The tensors are too small to gain from more.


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
