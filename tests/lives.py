"""Shorter and smaller forms of a scenario, to continue from and to compare a withdrawal with."""

import hashlib
from unittest import mock

import tiny
from pictures_on_disk import Study, scene
from typer.testing import CliRunner

import fedcss
from fedcss.cli import app
from fedcss.data.partition import places
from fedcss.engine.site import SiteHost
from fedcss.experiment.running.client_config import read_client_configs
from fedcss.store.run_folder import RunFolder


def first_steps(base, count):
    """The scenario as it was before its later steps and sites were thought of."""
    sites = {}
    for name, site in base["sites"].items():
        if arrivals := [one for one in site.get("arrivals", ()) if one["step"] < count]:
            sites[name] = site | {"arrivals": arrivals}
    return base | {"name": "shorter", "sites": sites}


def without(base, site):
    return base | {"sites": {name: one for name, one in base["sites"].items() if name != site}}


def go_on(folder, base, original, overrides=None):
    path = tiny.write(folder, base)
    options = {"overrides": overrides, "backend": "serial", "progress": False}
    return fedcss.run(path, folder / "runs", from_run=original, **options)[0]


def withdraw(original, site, out, **options):
    return fedcss.withdraw(original, site, out, backend="serial", progress=False, **options)


def command(*line):
    with mock.patch("signal.signal"):
        return CliRunner().invoke(app, [*map(str, line), "--backend", "serial"])


def requests_during(work):
    """What `work` returns, and each action that a site was asked for meanwhile, with its step."""
    with mock.patch.object(SiteHost, "answer", autospec=True, side_effect=SiteHost.answer) as spy:
        result = work()
    return result, {(call.args[1].action, call.args[1].step) for call in spy.call_args_list}


def files_of(folder):
    """Every file's content, time and number of links."""
    return {
        path: (
            hashlib.sha256(path.read_bytes()).digest(),
            path.stat().st_mtime_ns,
            path.stat().st_nlink,
        )
        for path in folder.rglob("*")
        if path.is_file()
    }


def all_results(folder):
    """Besides `tiny.outputs`: the other tables, the sums, the audit's record and the replay."""
    patterns = ("*.csv", "private/sums/*", "private/record/*-*-*", "private/sites/*/shelf/*.*")
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return tiny.outputs(folder) | {
        str(path.relative_to(folder)): path.read_bytes() for path in paths
    }


def differing(first, second):
    first, second = all_results(first.path), all_results(second.path)
    return sorted(name for name in first | second if first.get(name) != second.get(name))


def site(source, *arrivals):
    listed = [{"step": step, "classes": classes.split()} for step, classes in arrivals]
    return {"select": {"source": source}, "arrivals": listed}


SEGMENTATION = tiny.SEGMENTATION | {
    "data": {"format": "synthetic", "images": 48, "image_size": 32},
    "sites": {
        "latecomer": site("C", (2, "tumour ulcer")),
        "north": site("A", (0, "polyp ulcer"), (2, "tumour")),
        "south": site("B", (1, "bleeding")),
    },
    "strategy": {
        "name": "plop",
        "loss": "san_ce",
        "replay": {"generator": "exemplars", "per_class": 2, "sources_per_class": 2},
    },
    "training": {"rounds": 1, "updates": 1, "batch_size": 4},
}
"""The site that joins last is listed first, so that the others' client indices move."""
STATISTICS = tiny.CLASSIFICATION | {
    "data": {"format": "synthetic", "images": 240, "image_size": 32},
    "privacy": {"min_count": 3},
    "sites": {
        "latecomer": site("C", (2, "angioma nevus")),
        "north": site("A", (0, "nevus melanoma"), (2, "angioma")),
        "south": site("B", (0, "nevus"), (1, "keratosis")),
    },
}
NETWORK = STATISTICS | {
    "data": {"format": "synthetic", "images": 90, "image_size": 32},
    "privacy": {"min_count": 1},
    "strategy": {"name": "finetune"},
    "training": {"rounds": 1, "updates": 1, "batch_size": 4},
}


def hospitals(folder, counts):
    """A manifest of so many patients at each hospital, with two pictures each, and its scenario."""
    study = Study(folder)
    for number, (name, count) in enumerate(counts.items()):
        for patient in range(count):
            for shot in range(2):
                image = scene(1000 * number + 2 * patient + shot, 36)
                columns = {"site": name, "group": f"{name}-{patient}"}
                study.add(
                    f"{name}/{name}-{patient}-{shot}.png", image, "abc"[patient % 3], **columns
                )
    sites = {name: {"arrivals": [{"step": 0, "classes": ["a", "b"]}]} for name in counts}
    keys = {"data": study.data(), "sites": sites, "privacy": {"min_count": 2}}
    return tiny.CLASSIFICATION | {"strategy": {"name": "ncm"}} | keys


def places_in(result):
    configs = read_client_configs(RunFolder(result.path))
    return places({config.holdings.site: config.holdings for config in configs})
