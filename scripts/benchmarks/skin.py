"""The two costs of the skin track: fitting mixtures, and extracting features."""

from collections.abc import Iterator
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.mixture import GaussianMixture
from torchvision.transforms.functional import normalize, to_tensor

from benchmarks.timing import Row, seconds
from fedcss.data.ham10000 import HAM10000
from fedcss.data.source import Item
from fedcss.data.synthetic import Synthetic
from fedcss.data.view import Example, View
from fedcss.device import seeded
from fedcss.models.features import features_of
from fedcss.scenario.settings import Model, Settings
from fedcss.stats.mixtures import fit_mixtures, fit_releasable_mixtures, log_likelihood

CLASS_SIZES = (5364, 890, 879, 411, 262, 114, 92)
FEATURES, EVERY, FLOOR = 2048, 32, 1e-6


def mixtures(scratch: Path) -> Iterator[Row]:
    """On random rectified features. scikit-learn fits every 32nd, and its time is scaled up."""
    shifts = torch.randn(FEATURES, generator=seeded(0))
    classes = [
        F.normalize((torch.randn(size, FEATURES, generator=seeded(size)) + shifts).relu())
        for size in CLASS_SIZES
    ]
    samples = [one[:, ::EVERY].double() for one in classes]
    columns = [column[:, None] for one in samples for column in one.T.numpy()]
    fitted = [GaussianMixture(2, reg_covar=FLOOR, random_state=0) for _ in columns]
    plain = EVERY * seconds(lambda: list(map(GaussianMixture.fit, fitted, columns)))
    ours = seconds(lambda: [fit_releasable_mixtures(one, 2, FLOOR, 3) for one in classes])
    yield Row(f"GMM fit, {sum(CLASS_SIZES)} x {FEATURES}, 7 classes", plain, ours)
    theirs = sum(fit.score_samples(one).sum() for fit, one in zip(fitted, columns, strict=True))
    learnt = (
        log_likelihood(one, fit_mixtures(one, 2, FLOOR, learn_weights=True)) for one in samples
    )
    gain = (sum(one.sum().item() for one in learnt) - theirs) / sum(map(len, columns))
    yield Row("  log-likelihood above scikit-learn's, weights learnt", None, gain, "nats a value")


def features(scratch: Path) -> Iterator[Row]:
    """ResNet-50 at 224 pixels, from JPEG files, against a plain float32 loop."""
    painter = Synthetic(format="synthetic", images=256, image_size=200)
    files = []
    for item in painter.catalogue("classification"):
        files.append(scratch / f"{item.id}.jpg")
        painter.image(item).save(files[-1])
    source = HAM10000(format="ham10000", root=scratch)
    view = View("site", source, tuple(Example(Item("", "", (), (str(f),)), ()) for f in files), ())
    settings = Settings.model_construct(model=Model(backbone="resnet50.a1_in1k"), data=source)  # type: ignore[call-arg]
    results = []

    @torch.no_grad()
    def plain() -> None:
        network = timm.create_model(settings.model.backbone, pretrained=True, num_classes=0).eval()
        statistics = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        images = [to_tensor(Image.open(file).resize((224, 224))) for file in files]
        batches = normalize(torch.stack(images), *statistics).split(32)
        results.append(F.normalize(torch.cat([network(batch) for batch in batches])))

    baseline, ours = seconds(plain), seconds(lambda: results.append(features_of(view, settings)))
    if (agreement := F.cosine_similarity(results[0], results[1]).min()) < 0.98:
        raise AssertionError(f"the features agree only to a cosine of {agreement:.3f}")
    yield Row(f"ResNet-50 features of {len(files)} images, decoding included", baseline, ours)
