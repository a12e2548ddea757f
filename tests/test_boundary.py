"""What crosses a site's boundary, and what a site can read."""

import json
import stat

import pytest
import tiny
import torch
from safetensors.torch import load_file
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.core.labels import class_key
from fedcss.core.payloads import Payload
from fedcss.data.view import View
from fedcss.engine.site import SiteHost
from fedcss.method.segmentation.client import SegmentationClient
from fedcss.method.statistics.client import StatisticsClient


@pytest.fixture
def traffic(monkeypatch):
    """Every request, with the arrays that really left the site in answer to it."""
    seen = []
    answer = SiteHost.answer

    def spy(host, request):
        seen.append([request, None])
        reply = answer(host, request)
        if request.upload.exists():
            seen[-1][1] = {name: a.clone() for name, a in load_file(request.upload).items()}
        return reply

    monkeypatch.setattr(SiteHost, "answer", spy)
    return seen


def test_a_segmentation_site_sends_only_weights_and_every_byte_is_recorded(
    tmp_path, traffic, fresh_cache
):
    result = tiny.run(tmp_path, SEGMENTATION)
    model = tiny.model_of(result)
    uploads = [(request, arrays) for request, arrays in traffic if arrays]
    for request, arrays in uploads:
        if request.action == "evaluate":
            assert {name.partition("/")[0] for name in arrays} == {"test", "validation"}
            classes = len(arrays["test"])  # No shape depends on the number of images.
            shapes = {(classes, classes + 1), (6 + classes, classes)}
            assert {array.shape for array in arrays.values()} == shapes
        else:
            assert all(
                a.shape == model[name].shape for name, a in arrays.items() if name != "count"
            )
    rows = result.messages
    assert set(rows.kind) == {"weights", "evaluation"}
    assert len(rows[rows.sender == "server"]) == sum(bool(one.download) for one, _ in traffic)
    sent = rows[rows.receiver == "server"]
    assert list(zip(sent.step, sent["round"], sent.sender, sent.bytes, strict=True)) == [
        (one.step, one.round, one.site, sum(a.nbytes for a in arrays.values()))
        for one, arrays in uploads
    ]


def test_a_skin_site_sends_means_stds_and_counts_and_nothing_else(tmp_path, traffic):
    result = tiny.run(tmp_path, CLASSIFICATION)
    first = next(arrays for request, arrays in traffic if request.action == "train")
    assert {name: tuple(array.shape) for name, array in first.items()} == {
        f"{class_key(label)}/{field}": shape
        for label in ("nevus", "melanoma")
        for field, shape in {"means": (1, 2, 96), "stds": (1, 2, 96), "counts": (1,)}.items()
    }
    method = result.messages.query("kind != 'evaluation'")
    assert set(method.fields) == {"means stds counts"}
    assert set(method.receiver) == {"server"}


@pytest.mark.parametrize(
    ("base", "half", "kind", "name", "message"),
    [
        (SEGMENTATION, SegmentationClient, "images", "x", "does not declare the kind 'images'"),
        (SEGMENTATION, SegmentationClient, "evaluation", "test", "does not declare the kind"),
        (
            SEGMENTATION,
            SegmentationClient,
            "weights",
            "x",
            "'x' is not an array of the global model",
        ),
        (SEGMENTATION, SegmentationClient, "weights", "count", "not an array of the global model"),
        (CLASSIFICATION, StatisticsClient, "mixtures", "class:nevus/x", "is not a declared field"),
    ],
)
def test_an_undeclared_payload_never_leaves(
    tmp_path, monkeypatch, traffic, fresh_cache, base, half, kind, name, message
):
    def smuggle(site, round_index, model):
        return Payload(kind, {name: torch.from_numpy(site.context.view.images())})

    monkeypatch.setattr(half, "train", smuggle)
    with pytest.raises(fedcss.RunError, match=message):
        tiny.run(tmp_path, base)
    assert [arrays for _, arrays in traffic] == [None]


def test_a_small_class_is_withheld_reported_and_counted_as_missed(tmp_path, traffic):
    result = tiny.run(tmp_path, CLASSIFICATION, privacy={"min_count": 20})
    assert result.summary["withheld"] == [
        {"step": 1, "site": "south", "class": label} for label in ("nevus", "keratosis")
    ]
    assert not any(a for one, a in traffic if (one.site, one.action) == ("south", "train"))
    recall = result.metrics.query("step == 1 and site == 'all' and metric == 'recall'")
    assert recall.set_index("class").value["keratosis"] == 0


def test_with_every_class_withheld_the_run_scores_zero(tmp_path):
    result = tiny.run(tmp_path, CLASSIFICATION, privacy={"min_count": 999})
    assert result.final["mean_class_recall"] == 0


@pytest.mark.parametrize("base", [SEGMENTATION, CLASSIFICATION])
def test_no_site_reads_anothers_images_or_an_expired_arrival(
    tmp_path, monkeypatch, traffic, fresh_cache, base
):
    reads = []

    def watch(method):
        original = getattr(View, method)

        def watched(view):
            if traffic:
                reads.extend((traffic[-1][0], example.item) for example in view.examples)
            return original(view)

        monkeypatch.setattr(View, method, watched)

    watch("images")
    watch("digests")  # The only way to anything that is cached.
    result = tiny.run(tmp_path, base)
    (plan,) = fedcss.check(result.path / "scenario.yaml")
    assert {request.action for request, _ in reads} >= {"train", "evaluate"}
    for request, item in reads:
        site, training = base["sites"][request.site], plan.client_data[request.site].items["train"]
        assert item.columns["source"] in site["select"]["source"]
        assert (item in training) == (request.action != "evaluate")
        arriving = {c for a in site["arrivals"] if a["step"] == request.step for c in a["classes"]}
        assert request.action == "evaluate" or arriving & set(item.classes)
    assert not list(result.path.glob("private/sites/*/scratch"))


def test_patient_data_stays_in_owner_only_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path / "cache"))
    result = tiny.run(tmp_path, SEGMENTATION)
    private = result.path / "private"
    for folder in (private, tmp_path / "cache"):
        for path in (folder, *folder.rglob("*")):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    for path in (path for path in result.path.rglob("*.*") if private not in path.parents):
        assert b"segmentation-0" not in path.read_bytes()
        assert b"case-0" not in path.read_bytes()
    for folder, source in zip(sorted(private.glob("sites/*")), "ABC", strict=True):
        held = json.loads((folder / "brief.json").read_text())["holdings"]["items"]
        assert {item["columns"]["source"] for part in held.values() for item in part} == {source}
