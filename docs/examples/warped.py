import torch
import torch.nn.functional as F

from fedcss.replay.single_image import SingleImageGenerator


class Warped(SingleImageGenerator):
    """Bends each source along a smooth random field, as soft tissue moves."""

    strength: float = 0.1
    """The usual length of a shift, as a share of half the image's side."""

    def sample(self, source, draws, random):
        sources = source.expand(draws, *source.shape)
        still = F.affine_grid(torch.eye(2, 3).expand(draws, 2, 3), sources.shape, False)
        coarse = self.strength * torch.randn(draws, 2, 4, 4, generator=random)
        shifts = F.interpolate(coarse, source.shape[1:], mode="bicubic").permute(0, 2, 3, 1)
        places = (still + shifts).to(source.device)
        return F.grid_sample(sources, places, padding_mode="reflection", align_corners=False)
