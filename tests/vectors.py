"""Scenarios on given feature vectors, in which a test decides exactly what each site holds."""

import numpy as np

TEST_IMAGES = 2


def cloud(seed, images, width=6):
    return np.random.default_rng(seed).normal(1, 0.3, (images, width))


def scenario(folder, held, *, steps=None, groups=None, **keys):
    """`held` maps a site and a class to training vectors, and `steps` a class to its step.

    `groups` maps a site and a class to the group of each vector. By default each has its own.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lines, rows, sites = ["image,label,place,split,group"], [], {}
    for (site, label), vectors in held.items():
        names = (groups or {}).get((site, label), range(len(vectors)))
        parts = [("train", name) for name in names]
        parts += [("test", f"test{n}") for n in range(TEST_IMAGES)]
        for n, (part, group) in enumerate(parts):
            lines.append(f"{site}-{label}-{n},{label},{site},{part},{site}-{label}-{group}")
        rows += [vectors, cloud(len(lines), TEST_IMAGES, vectors.shape[1])]
        one = sites.setdefault(site, {"select": {"place": site}, "arrivals": []})
        one["arrivals"].append({"step": (steps or {}).get(label, 0), "classes": [label]})
    (folder / "list.csv").write_text("\n".join(lines))
    np.save(folder / "vectors.npy", np.concatenate(rows).astype(np.float32))
    return {
        "name": "vectors",
        "task": "classification",
        "data": {
            "format": "manifest",
            "manifest": str(folder / "list.csv"),
            "embeddings": str(folder / "vectors.npy"),
            "split": {"validation": 0},
        },
        "sites": sites,
        "strategy": {"name": "ncm"},
        "resources": {"cpus_per_site": 1},
    } | keys
