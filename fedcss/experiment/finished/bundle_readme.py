"""A bundle's README: what it holds, what was left out, and what the model still reveals."""

from collections.abc import Iterator

from fedcss.experiment.finished.suppression import Suppression
from fedcss.report.protections import groups_of, protections
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic
from fedcss.store.run_folder import RunFolder

USE = (
    "`report.html` has its scores, and `statement.html` what left each site. `fedcss predict` and "
    "`fedcss report` work on this folder."
)
ONNX = (
    "An `.onnx` file takes `images`: float32 RGB from 0 to 255, shaped (batch, 3, height, width) "
    "at the scenario's `data.image_size`. Its classes are in the order of `summary.json`. It needs "
    "ONNX Runtime 1.25 or newer, since earlier versions can give wrong scores."
)
NOTHING_PERSONAL = (
    "no image, generator or local path, and none of the names that the data give to images and "
    "patients. The names of the run, its sites and its classes are kept."
)
SIZES = (
    "The size of a site's message of scores is rounded up to a power of two, since the exact size "
    "could count its test images."
)
WEIGHTS = (
    "Its weights were trained on patients' images, those of the smallest classes included. "
    "Someone who has an image can test whether it was used."
)
STATISTICS = (
    "It holds statistics of each class's features, with their counts. Someone who has an image can "
    "test whether it was used, above all in a small class or where it has products of features."
)
PLUG_IN = (
    "A plug-in helped to make the model, so fedcss cannot tell what it holds. Its code, if it is "
    "here, is as its author wrote it, and its options keep their numbers and single words. Read "
    "the code before you pass this folder on, or run it with `--trust-code`."
)


def readme(bundle: Result, suppression: Suppression, *, statistics: bool) -> str:
    """`statistics` says whether the model is made of class statistics, or of weights."""
    if Traffic(bundle).plug_in or RunFolder(bundle.path).code.is_dir():
        scope, model = "Apart from the plug-in's code and model, it", PLUG_IN
    else:
        scope, model = "It", STATISTICS if statistics else WEIGHTS
    paragraphs = [
        "# A model from fedcss",
        USE,
        *([ONNX] if any(bundle.path.rglob("*.onnx")) else []),
        "## What was left out",
        f"{scope} holds {NOTHING_PERSONAL}",
        *left_out(suppression),
        SIZES,
        "## What the model still reveals",
        model,
        *protections(bundle),
    ]
    return "\n\n".join(paragraphs) + "\n"


def left_out(suppression: Suppression) -> Iterator[str]:
    """Sentences on the scores and counts that a bundle lacks."""
    if not suppression.client_data:
        yield (
            "The exported folder did not show how many patients stand behind each score, so the "
            "only score is the final mean over all sites and classes, rounded."
        )
    elif suppression.min_count > 1:
        yield (
            "The tables and pages have no score or count of a class that rests on fewer than "
            f"{groups_of(suppression.result, suppression.min_count)}, at one site or at all "
            "together, and nothing from which one follows by subtraction."
        )
        if classes := suppression.unscored_classes():
            yield f"So there is no test score for {', '.join(classes)}, and no mean over them."
    else:
        yield "No score or count was left out for being small, as `privacy.min_count` is 1."
