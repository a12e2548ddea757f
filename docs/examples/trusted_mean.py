import torch

from fedcss.aggregators.base import Aggregator


class TrustedMean(Aggregator):
    """A mean in which a site counts less the further its weights have been from the others'."""

    patience: float = 0.5
    """The share of a site's distance that is remembered from one round to the next."""

    def combine(self, model, updates, round_index=0):
        updates = list(updates)
        shared = sorted(set.intersection(*(set(update.arrays) for update in updates)))
        flat = torch.stack([torch.cat([u.arrays[n].flatten() for n in shared]) for u in updates])
        distances = (flat - flat.median(0).values).norm(dim=1)

        changed, weights = {}, {}
        for update, distance in zip(updates, distances, strict=True):
            memory = f"server.distance.{update.site}"
            changed[memory] = torch.lerp(distance, model.get(memory, distance), self.patience)
            weights[update.site] = update.count / (1 + changed[memory])

        for name in {name for update in updates for name in update.arrays}:
            senders = [update for update in updates if name in update.arrays]
            total = sum(weights[update.site] for update in senders)
            changed[name] = sum(weights[u.site] / total * u.arrays[name] for u in senders)
        return changed
