"""Named patients with made-up features, for runs that take a fraction of a second."""

import numpy as np
import tiny

PATIENTS = {
    ("north", "common"): {"train": 30, "validation": 12, "test": 14},
    ("north", "usual"): {"train": 25, "validation": 12, "test": 13},
    ("south", "common"): {"train": 20, "validation": 11, "test": 2},
    ("south", "usual"): {"train": 22, "validation": 11, "test": 15},
    ("south", "rare"): {"train": 3, "validation": 1, "test": 1},
    ("east", "common"): {"train": 21, "validation": 13, "test": 16},
    ("east", "usual"): {"train": 23, "validation": 13, "test": 17},
}
"""By site and class. The class `rare` has five patients, and arrives at step 1."""
SITES = {
    site: {"select": {"site": site}, "arrivals": [{"step": 0, "classes": ["common", "usual"]}]}
    for site in ("north", "south", "east")
}
SITES["south"]["arrivals"].append({"step": 1, "classes": ["rare"]})


def run(folder, overrides=None, *, grouped=True, **changes):
    """Each patient has two images. The features are in `features.npy`."""
    rows, labels = ["image,label,site,split" + (",group" if grouped else "")], []
    for (site, label), parts in PATIENTS.items():
        for part, patients in parts.items():
            for _ in range(2 * patients):
                group = f",MRN{len(labels) // 2:05}" if grouped else ""
                rows.append(f"IMG{len(labels):05},{label},{site},{part}{group}")
                labels.append(["common", "usual", "rare"].index(label))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ward-list.csv").write_text("\n".join(rows) + "\n")
    noise = np.random.default_rng(0).normal(size=(len(labels), 8))
    np.save(folder / "features.npy", noise + 2 * np.eye(8)[labels])
    scenario = tiny.CLASSIFICATION | {
        "name": "cohort",
        "data": {"format": "manifest", "manifest": "ward-list.csv", "embeddings": "features.npy"},
        "sites": SITES,
        "model": {},
        "strategy": {"name": "lda"},
    }
    return tiny.run(folder, scenario, overrides, **changes)
