"""Draw docs/demo.png for the README: synthetic frames after `demo-endoscopy`, by two methods."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import fedcss
from fedcss.data.view import scoring_view
from fedcss.experiment.finished.sheets import palette
from fedcss.experiment.finished.stored import StoredRun

METHODS = {
    "fine-tuning": {"strategy": {"name": "finetune"}},
    "SinGAN replay": {},
}


def main() -> None:
    (plan,) = fedcss.check("demo-endoscopy")
    classes = plan.steps[-1].classes
    view = scoring_view(plan.source, plan.client_data["north"], "test", classes)
    view = view.take(range(0, len(view), len(view) // 8)[:8])
    colours = palette(len(classes))
    rows = {
        "test frames": view.images().transpose(0, 2, 3, 1),
        "truth": colours[view.label_maps(classes)],
    }
    with tempfile.TemporaryDirectory() as out:
        for title, overrides in METHODS.items():
            (result,) = fedcss.run("demo-endoscopy", out, overrides=overrides, backend="serial")
            scores = torch.cat(list(StoredRun.open(result.path).predictor(None).scores(view)))
            rows[f"{title}\nmIoU {result.final['miou']:.0f}"] = colours[scores.argmax(1).cpu()]
    figure = Figure((8.6, 3.7))
    figure.subplots_adjust(0.14, 0.01, 0.99, 0.99, hspace=0.06)
    for axes, (title, pictures) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(
            np.hstack(list(np.pad(pictures, ((0, 0), (0, 0), (1, 1), (0, 0)), constant_values=255)))
        )
        axes.text(-6, pictures.shape[1] / 2, title, ha="right", va="center")
        axes.set_axis_off()
    figure.savefig(Path(__file__).parent.parent / "docs" / "demo.png", dpi=90)


if __name__ == "__main__":
    main()
