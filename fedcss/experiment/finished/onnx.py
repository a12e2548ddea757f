"""A run's model as ONNX, checked against the original before it is handed over."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedcss.core.errors import InputError, RunError
from fedcss.data.source import source_of
from fedcss.data.synthetic import Synthetic
from fedcss.data.view import Example, View
from fedcss.device import single_precision, within
from fedcss.experiment.finished.predicting import probabilities
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.finished.unlearnt import withheld_classes
from fedcss.models.network import Applied
from fedcss.scenario.settings import Resources

TOLERANCE = 5e-3


def write_onnx(run: StoredRun, site: str | None, path: Path) -> None:
    """From `images` (batch, 3, height, width) of 0 to 255, to `probabilities` or `scores`."""
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("--onnx needs `pip install 'fedcss[onnx]'`") from None
    scenario = run.scenario
    if source_of(scenario).embedded:
        raise InputError("--onnx: a run on embeddings has no network to export")
    classifying, painter = (
        scenario.task == "classification",
        Synthetic(format="synthetic", images=5, image_size=scenario.data.image_size),
    )
    view = View(
        "", painter, tuple(Example(item, ()) for item in painter.catalogue(scenario.task)), ()
    )
    images = torch.from_numpy(view.images()).float()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with (
        within(Resources(gpus_per_site=0)),
        single_precision(),
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        network = run.predictor(site).module().eval()
        withheld_classes(run, network(images[:1])[0])
        module = Applied(
            network,
            lambda s, _: (probabilities(s, run) if classifying else s).float(),
        ).eval()
        expected = module(images)
        torch.onnx.export(
            module,
            (images[:2],),
            path,
            input_names=["images"],
            output_names=["probabilities" if classifying else "scores"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            external_data=False,
            verbose=False,
        )
    model = onnx.load(path)
    strip_origins(model)
    onnx.save(model, path)
    (found,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(
        None, {"images": images.numpy()}
    )
    if not np.allclose(found, expected.numpy(), TOLERANCE, TOLERANCE, equal_nan=True):
        raise RunError("the ONNX model does not agree with the original, and was not written")


def strip_origins(part: Any) -> None:
    """Clear the notes of a model and of all that is nested in it, subgraphs and functions too.

    The exporter notes the source line of every node, with this machine's paths.
    """
    for field, value in part.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            part.ClearField(field.name)
        elif field.message_type:
            for nested in [value] if hasattr(value, "ListFields") else value:
                strip_origins(nested)
