"""ACS's first stage: keep the domain out of the content, by redrawing each image from it."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

STYLE, WIDTH, SIDE = 250, 32, 64
TINTS = ((1.0, 1.0, 1.0), (0.85, 1.0, 1.15))
"""The two domains: a site sees no other hospital's images, so it tints its own."""
DOMAINS = len(TINTS)


def tint(images: Tensor) -> tuple[Tensor, Tensor]:
    """Tint the images for each domain in turn, and return them with the domain of each."""
    domains = torch.arange(len(images), device=images.device) % DOMAINS
    tints = torch.tensor(TINTS).to(images, non_blocking=True)
    return (images * tints[domains, :, None, None]).clamp_max(255), domains


class Disentangler(nn.Module):
    """A style encoder, a generator and two critics. They can redraw images, so none is sent."""

    def __init__(self, content_channels: int, random: torch.Generator) -> None:
        super().__init__()
        self.random = random
        self.style = _summariser(3, 2 * STYLE)
        self.content = nn.Conv2d(content_channels, WIDTH, 1)
        self.modulation = nn.Linear(STYLE + DOMAINS, 2 * WIDTH)
        self.generator = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(WIDTH, 3, 3, padding=1),
            nn.Sigmoid(),
        )
        self.image_critic = _summariser(3 + DOMAINS, 1)
        self.content_critic = _summariser(content_channels, DOMAINS + 1)

    def forward(self, images: Tensor, content: Tensor, domains: Tensor) -> Tensor:
        """Return the main networks' loss plus the critics'. Neither has gradients for the other."""
        real, content = (
            F.adaptive_avg_pool2d(images / 255, min(SIDE, *images.shape[2:])),
            content.float(),
        )
        codes, dummy = F.one_hot(domains, DOMAINS).to(real), torch.full_like(domains, DOMAINS)

        def draw(style: Tensor) -> Tensor:
            gain, shift = self.modulation(torch.cat([style, codes], 1))[..., None, None].chunk(2, 1)
            maps = F.interpolate(self.content(content), real.shape[2:], mode="bilinear")
            return self.generator(maps * (1 + gain) + shift)

        def doubt(critic: Callable[[Tensor], Tensor], pictures: Tensor, truth: float) -> Tensor:
            output = critic(
                torch.cat([pictures, codes[..., None, None].expand(-1, -1, *real.shape[2:])], 1)
            )
            return F.binary_cross_entropy_with_logits(output, torch.full_like(output, truth))

        mean, log_variance = self.style(real).chunk(2, 1)
        style = mean + (log_variance / 2).exp() * self._noise(torch.randn, mean)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
        invented = self._noise(torch.rand, mean)
        fake = draw(invented)
        main = (
            5 * (F.mse_loss(draw(style), real) + 0.005 * divergence)
            + 5 * doubt(_held_still(self.image_critic), fake, 1)
            + 1e-4 * (invented - self.style(fake)[:, :STYLE]).abs().sum(1).mean()
            + 3 * F.cross_entropy(_held_still(self.content_critic)(content), dummy)
        )
        critics = (
            5 * (doubt(self.image_critic, real, 1) + doubt(self.image_critic, fake.detach(), 0))
            + F.cross_entropy(self.content_critic(content.detach()), domains)
            + F.cross_entropy(self.content_critic(self._noise(torch.randn, content)), dummy)
        )
        return main + critics

    def _noise(self, draw: Callable[..., Tensor], like: Tensor) -> Tensor:
        return draw(like.shape, generator=self.random).to(like, non_blocking=True)


def _summariser(channels: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise((channels, WIDTH, WIDTH, WIDTH)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, outputs))


def _held_still(module: nn.Module) -> Callable[[Tensor], Tensor]:
    weights = {name: array.detach() for name, array in module.named_parameters()}
    return lambda inputs: functional_call(module, weights, (inputs,))
