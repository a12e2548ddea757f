"""Shorter and smaller forms of a scenario, to continue from and to compare a withdrawal with."""

import hashlib

import tiny

import fedcss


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
    patterns = ("*.csv", "sums/*", "private/record/*-*-*", "private/sites/*/shelf/*.*")
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return tiny.outputs(folder) | {
        str(path.relative_to(folder)): path.read_bytes() for path in paths
    }


def differing(first, second):
    first, second = all_results(first.path), all_results(second.path)
    return sorted(name for name in first | second if first.get(name) != second.get(name))
