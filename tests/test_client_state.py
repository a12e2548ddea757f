"""What a site has kept is used whole or not at all, and cached work outlives unrelated edits."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import torch
from test_backbones import TRAINED

from fedcss.core import version
from fedcss.core.errors import DamagedFileError
from fedcss.method.classification.client import ClassificationClient
from fedcss.method.protocol import ClientContext
from fedcss.replay.buffer import ReplayBuffer
from fedcss.replay.herding import recall_exemplars
from fedcss.scenario.settings import Participation
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import save_arrays
from fedcss.store.files import cache_folder


def context_at(step, folder, settings=None):
    return ClientContext(
        settings, "north", (Step(step, ("a",), ("b",)),), None, None, folder, folder
    )


def test_a_lost_or_damaged_file_of_replay_is_not_taken_for_no_replay(tmp_path):
    assert ReplayBuffer(tmp_path, 1).samples() == []
    (tmp_path / "replay-0.json").write_text('{"sources": [')
    with pytest.raises(DamagedFileError, match=r"replay-0\.safetensors"):
        ReplayBuffer(tmp_path, 1).samples()
    with pytest.raises(DamagedFileError, match=r"replay-0\.json"):
        ReplayBuffer(tmp_path, 1).records()


def test_older_exemplars_do_not_stand_in_for_lost_ones(tmp_path):
    arrays = {name: torch.zeros(1) for name in ("images", "labels", "groups")}
    save_arrays(tmp_path / "exemplars-0.safetensors", arrays)
    with pytest.raises(DamagedFileError, match="exemplars-1"):
        recall_exemplars(tmp_path, 2, 32)


def test_an_earlier_rounds_model_is_not_made_again_from_a_later_one(tmp_path):
    client = SimpleNamespace(
        context=context_at(1, tmp_path, SimpleNamespace(participation=Participation()))
    )
    with pytest.raises(DamagedFileError, match="unbalanced"):
        ClassificationClient.since(client, "unbalanced", 1, lambda: {"a": torch.ones(1)})


def test_scratch_of_other_code_is_not_read(tmp_path):
    scratch = tmp_path / "runs/tiny-skin/private/sites"
    expected = tiny.outputs(tiny.run(tmp_path / "clean", TRAINED).path)
    gather = ClassificationClient.train

    def leave_old_scratch(client, *arguments):
        assert scratch in client.context.scratch.parents
        client.context.scratch.mkdir(parents=True, exist_ok=True)
        save_arrays(client.context.scratch / "images-0.safetensors", {"images": torch.zeros(1)})
        return gather(client, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClassificationClient, "train", leave_old_scratch)
        assert tiny.outputs(tiny.run(tmp_path, TRAINED).path) == expected


def test_an_edit_discards_only_the_cache_entries_that_it_can_change(
    tmp_path, monkeypatch, fresh_cache
):
    keys = {"training.encoder_rate_factor": 0, "training.rounds": 1, "data.images": 24}
    arrivals = [{"step": 0, "classes": ["polyp"]}, {"step": 1, "classes": ["ulcer"]}]
    keys |= {"strategy.replay.sources_per_class": 1, "training.updates": 1}
    scenario = tiny.SEGMENTATION | {"sites": {"north": {"arrivals": arrivals}}}
    topics, real = ("images", "label-maps", "encoded", "generators"), version.file_digest

    def remade_after_editing(edited):
        def entries():
            return {t: set(cache_folder(t).rglob("*.safetensors")) for t in topics}

        before = entries()
        monkeypatch.setattr(version, "file_digest", lambda p: real(p) + "x" * (p.name == edited))
        version.code_digest.cache_clear()
        tiny.run(tmp_path / Path(edited).stem, scenario, keys)
        return {topic for topic, files in entries().items() if files != before[topic]}

    try:
        assert remade_after_editing("nothing") == set(topics)
        assert remade_after_editing("pod.py") == set()
        assert remade_after_editing("encoders.py") == {"encoded"}
        assert remade_after_editing("bank.py") == {"generators"}
        assert remade_after_editing("synthetic.py") == {"images", "label-maps"}
    finally:
        version.code_digest.cache_clear()
