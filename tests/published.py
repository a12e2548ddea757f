"""The messages of some published methods, on the documented hooks. Their losses are simplified."""

import torch
import torch.nn.functional as F

from fedcss.core.payloads import WEIGHTS, Kind, Payload, added, per_class_kind
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.strategies.ncm import NCM

SUMS = per_class_kind("class sums", ["sums", "counts"], additive=True)
GRAM = Kind("gram", {"gram": "gram"}, additive=True)
CONTROL = Kind("control", {"control": "*"}, model_shaped=True, additive=True)


def class_sums(site):
    sums = {
        name: {"sums": rows.sum(0), "counts": torch.tensor([float(len(rows))])}
        for name, rows in site.features().items()
    }
    return Payload.of_classes(SUMS.name, sums)


def total(kind, uploads):
    return Payload(kind.name, added(one.arrays for one in uploads if one.kind == kind.name))


class Plain(ClassificationMethod):
    def objective(self, batch):
        return batch.cross_entropy()


class FedProto(Plain):
    """Sites keep their networks, and share only the sums of their classes."""

    uploads = downloads = (SUMS,)

    def objective(self, batch):
        loss = batch.cross_entropy()
        for name, one in batch.received[SUMS.name].classes.items():
            distances = (batch.student.features - one["sums"] / one["counts"]).square().mean(1)
            loss = loss + (distances * (batch.labels == batch.step.classes.index(name))).mean()
        return loss

    def extra_uploads(self, site):
        yield class_sums(site)

    def aggregate(self, model, uploads, server):
        server.state.update(total(SUMS, uploads).arrays)
        return model

    def extra_downloads(self, model, site, state):
        yield Payload(SUMS.name, state)


class Scaffold(Plain):
    """A linear term in the loss corrects each gradient by the server's control, less the site's."""

    uploads, downloads = (WEIGHTS, CONTROL), (CONTROL,)

    def objective(self, batch):
        shared, own = batch.received[CONTROL.name].arrays, batch.state
        named = batch.network.named_parameters()
        terms = (((shared.get(n, 0) - own.get(n, 0)) * array).sum() for n, array in named)
        return batch.cross_entropy() + sum(terms)

    def extra_uploads(self, site):
        shared = site.received[CONTROL.name].arrays
        named = ((n, array) for n, array in site.network.named_parameters() if n in site.model)
        change = {n: site.model[n] - array - shared.get(n, 0) for n, array in named}
        site.state.update(added([site.state, change]))
        yield Payload(CONTROL.name, change)

    def aggregate(self, model, uploads, server):
        mean = {name: array / 2 for name, array in total(CONTROL, uploads).arrays.items()}
        server.state.update(added([server.state, mean]))
        return super().aggregate(model, uploads, server)

    def extra_downloads(self, model, site, state):
        yield Payload(CONTROL.name, state)


class FedAMP(Plain):
    """Each site gets a mean of all sites' weights, in which its own weigh three times as much."""

    def aggregate(self, model, uploads, server):
        for site in uploads:
            for other in uploads:
                other.arrays["count"] = torch.tensor(0.75 if other is site else 0.25)
            mean = super().aggregate(model, uploads, server)
            server.state.update({f"{site.sender}/{name}": array for name, array in mean.items()})
        return model

    def personalise(self, model, site, state):
        return {name: state[f"{site}/{name}"] for name in model if f"{site}/{name}" in state}


class Rebalanced(Plain):
    """As in HGP and LoRM, sums and a Gram matrix go beside the weights, and the server trains."""

    uploads = (WEIGHTS, SUMS, GRAM)

    def extra_uploads(self, site):
        rows = torch.cat(list(site.features().values()))
        return [class_sums(site), Payload(GRAM.name, {"gram": rows.T @ rows})]

    def aggregate(self, model, uploads, server):
        model = super().aggregate(model, uploads, server)
        server.state.update(total(SUMS, uploads).arrays | total(GRAM, uploads).arrays)
        if not (server.last and (known := Payload(SUMS.name, server.state).classes)):
            return model
        means = torch.stack([one["sums"] / one["counts"] for one in known.values()])
        labels = torch.tensor([server.step.classes.index(name) for name in known])
        network = self.with_weights(server.settings, model, server.step.classes)
        optimizer = torch.optim.SGD(network.classifier.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            drawn, rows = means + 0.1 * torch.randn_like(means), network.rows.cpu()
            F.cross_entropy(F.linear(drawn, rows[:, :-1], rows[:, -1]), labels).backward()
            optimizer.step()
        return network.weights()


class STSA(NCM):
    """One Gram matrix for a site, from which the server solves a ridge regression."""

    uploads = (*NCM.uploads, GRAM)

    def extra_uploads(self, site):
        rows = torch.cat(list(site.features().values())).double()
        yield Payload(GRAM.name, {"gram": rows.T @ rows})

    def aggregate(self, model, uploads, server):
        model = super().aggregate(model, uploads, server)
        server.state.update(added([server.state, total(GRAM, uploads).arrays]))
        gram = server.state["gram"] + 1e-3 * torch.eye(len(server.state["gram"]))
        classes = Payload("", model).classes.items()
        rows = {
            name: {"row": torch.linalg.solve(gram, one["sums"].double())} for name, one in classes
        }
        return model | Payload.of_classes("", rows).arrays

    def head(self, summaries, settings):
        rows = torch.stack([summary["row"] for summary in summaries])
        return lambda features: features @ rows.to(features).T


class PixelSums(SegmentationMethod):
    """The sums of each class's features, beside the weights of a segmenter."""

    uploads = (WEIGHTS, SUMS)

    def objective(self, batch):
        return self.first_objective(batch)

    def extra_uploads(self, site):
        yield class_sums(site)


class Faulty(Plain):
    """It makes one mistake, which the gate must refuse."""

    uploads = (WEIGHTS, SUMS)

    fault: str

    def extra_uploads(self, site):
        sums = class_sums(site)
        return {
            "kind": [Payload("images", {"pixels": torch.ones(1)})],
            "class": [Payload(SUMS.name, {"nevus/sums": torch.ones(1)})],
            "twice": [sums, sums],
            "bare": Payload("bare", {"pixels": torch.ones(1)}),
            "arrays": [sums.arrays],
        }.get(self.fault, [])

    def extra_downloads(self, model, site, state):
        if self.fault == "download":
            yield Payload(GRAM.name, {"gram": torch.ones(1)})

    def aggregate(self, model, uploads, server):
        if self.fault == "number":
            server.state["rounds"] = 1
        if self.fault == "self":
            self._uploads = uploads
        return {"other": torch.tensor([torch.nan])} if self.fault == "nan" else model

    def personalise(self, model, site, state):
        return {"other": torch.ones(1)} if self.fault == "personal" else {}
