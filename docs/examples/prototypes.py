"""Class prototypes beside LoRA weights, re-weighted at the server."""

from fedcss.core.payloads import WEIGHTS, Payload, per_class_kind
from fedcss.method.classification.networks import ClassificationMethod

PROTOTYPES = per_class_kind("prototypes", ["mean"])


class Prototypes(ClassificationMethod):
    """Draws each image's features to its class's prototype, in which outlying sites weigh less."""

    uploads = (WEIGHTS, PROTOTYPES)
    downloads = (PROTOTYPES,)

    pull: float = 0.1
    """The weight of the distance to the prototype, beside the cross-entropy."""
    sharpness: float = 1.0
    """How quickly a site's prototype loses weight with its distance from the others."""

    def objective(self, batch):
        loss = batch.cross_entropy()
        for name, prototype in batch.received["prototypes"].classes.items():
            distances = (batch.student.features - prototype["mean"]).square().mean(1)
            members = batch.labels == batch.step.classes.index(name)
            loss = loss + self.pull * (members * distances).mean()
        return loss

    def extra_uploads(self, site):
        means = {name: {"mean": rows.mean(0)} for name, rows in site.features().items()}
        yield Payload.of_classes("prototypes", means)

    def aggregate(self, model, uploads, server):
        import torch

        sent = [upload.classes for upload in uploads if upload.kind == "prototypes"]
        for name in server.step.classes:
            if found := [classes[name]["mean"] for classes in sent if name in classes]:
                means = torch.stack(found)
                weights = torch.softmax(-self.sharpness * torch.cdist(means, means).mean(1), 0)
                server.state[name] = weights @ means
        return super().aggregate(model, uploads, server)

    def extra_downloads(self, model, site, state):
        yield Payload.of_classes("prototypes", {name: {"mean": state[name]} for name in state})
