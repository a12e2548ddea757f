"""EndoCSS's 18 corruptions at five severities.

Sixteen follow ImageNet-C (Hendrycks and Dietterich, ICLR 2019). Smoke is its fog, and gamma a plain
power. Lengths are in pixels, and were tuned for images of 224.
"""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, signal
from skimage import exposure, feature

Pixels = NDArray[Any]
"""(height, width, 3), from 0 to 1."""

WATER, MUD = np.array([175, 238, 238]) / 255, np.array([63, 42, 20]) / 255


def corrupt(image: NDArray[np.uint8], name: str, severity: int, seed: int) -> NDArray[np.uint8]:
    apply, levels = CORRUPTIONS[name]
    changed = apply(image / 255, np.random.default_rng(seed), *np.atleast_1d(levels[severity - 1]))
    return _bytes(changed)


def _bytes(x: Pixels) -> NDArray[np.uint8]:
    return (x.clip(0, 1) * 255).round().astype(np.uint8)


def _smooth(x: Pixels, sigma: float) -> Pixels:
    return ndimage.gaussian_filter(x, sigma, mode="nearest", axes=(0, 1))


def _convolve(x: Pixels, kernel: Pixels, border: Any) -> Pixels:
    reach = len(kernel) // 2
    padded = np.pad(x, ((reach, reach), (reach, reach), (0, 0)), border)
    return signal.fftconvolve(padded, kernel[..., None] / kernel.sum(), "valid", axes=(0, 1))


def _impulse(x: Pixels, random: Generator, share: float) -> Pixels:
    return np.where(random.random(x.shape) < share, random.integers(2, size=x.shape), x)


def _defocus(x: Pixels, random: Generator, radius: float, softness: float) -> Pixels:
    axis = np.arange(-max(8, radius), max(8, radius) + 1)
    disc = (axis**2 + axis[:, None] ** 2 <= radius**2).astype(float)
    disc = ndimage.gaussian_filter(disc, softness, radius=1 if radius <= 8 else 2)
    return _convolve(x, disc, "reflect")


def _glass(x: Pixels, random: Generator, sigma: float, delta: float, sweeps: float) -> Pixels:
    """A sweep goes backwards, so a pixel that copies a later one copies what that one copied."""
    (height, width), reach = x.shape[:2], int(delta)
    pixels, own = _smooth(x, sigma).reshape(-1, 3), np.arange(height * width)
    for _ in range(int(sweeps)):
        source = own.reshape(height, width).copy()
        inner = source[reach + 1 : height - reach + 1, reach + 1 : width - reach + 1]
        down, across = random.integers(-reach, reach, (2, *inner.shape))
        inner += down * width + across
        last = np.maximum(source.ravel(), own)
        while ((further := last[last]) != last).any():
            last = further
        pixels = pixels[source.ravel()[last]]
    return _smooth(pixels.reshape(x.shape), sigma)


def _motion(x: Pixels, random: Generator, radius: float, sigma: float) -> Pixels:
    reach, angle = int(2 * radius), np.radians(random.uniform(-45, 45))
    taps, kernel = np.arange(reach + 1), np.zeros((2 * reach + 1,) * 2)
    places = (reach - np.round(taps * axis).astype(int) for axis in (np.sin(angle), np.cos(angle)))
    np.add.at(kernel, tuple(places), np.exp(-(taps**2) / (2 * sigma**2)))
    return _convolve(x, kernel, "edge")


def _zoom(x: Pixels, random: Generator, most: float, step: float) -> Pixels:
    image, size = Image.fromarray(_bytes(x)), np.array(x.shape[1::-1])
    zooms = np.arange(1, most + step / 2, step)
    total = x * 255
    for margin in (size * (1 - 1 / zoom) / 2 for zoom in zooms):
        total += image.resize(image.size, Image.Resampling.BILINEAR, (*margin, *(size - margin)))
    return total / (255 * (len(zooms) + 1))


def _in_hsv(x: Pixels, channel: int, gain: float, shift: float) -> Pixels:
    """Change the saturation (1) or the value (2). The hue stays, so it is never worked out."""
    planes = np.ascontiguousarray(np.moveaxis(x, 2, 0))
    value = planes.max(0)
    chroma = value - planes.min(0)
    below_peak = (value - planes) / chroma.clip(1e-12)
    below_peak[1:, chroma == 0] = 1  # Grey has the hue of red.
    hsv = {1: chroma / value.clip(1e-12), 2: value}
    hsv[channel] = (hsv[channel] * gain + shift).clip(0, 1)
    return np.moveaxis(hsv[2] * (1 - hsv[1] * below_peak), 0, 2)


def _pixelate(x: Pixels, random: Generator, share: float) -> Pixels:
    image, box = Image.fromarray(_bytes(x)), Image.Resampling.BOX
    small = image.resize((int(image.width * share), int(image.height * share)), box)
    return np.asarray(small.resize(image.size, box)) / 255


def _jpeg(x: Pixels, random: Generator, quality: float) -> Pixels:
    Image.fromarray(_bytes(x)).save(file := io.BytesIO(), "JPEG", quality=int(quality))
    return np.asarray(Image.open(file)) / 255


def _elastic(x: Pixels, random: Generator, strength: float) -> Pixels:
    size = np.array(x.shape[:2])
    noise = random.uniform(-0.005 * size[0], 0.005 * size[0], (2, *size))
    shifts = ndimage.gaussian_filter(noise, tuple(0.01 * size), truncate=3, axes=(1, 2))
    places = np.indices(x.shape[:2]) + strength * shifts
    warped = (ndimage.map_coordinates(x[..., c], places, order=1, mode="reflect") for c in range(3))
    return np.dstack(list(warped))


def _spatter(x: Pixels, random: Generator, *level: float) -> Pixels:
    mean, spread, sigma, threshold, strength, muddy = level
    liquid = _smooth(random.normal(mean, spread, x.shape[:2]), sigma)
    liquid[liquid < threshold] = 0
    if muddy:
        opacity = _smooth((liquid > 0).astype(float), strength)[..., None]
        return x + np.where(opacity < 0.8, 0, opacity) * (MUD - x)
    edges = feature.canny(255 * liquid, 0, low_threshold=50, high_threshold=150)
    shading = ndimage.uniform_filter(np.minimum(ndimage.distance_transform_edt(~edges), 20), 3)
    emboss = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])
    shading = ndimage.correlate(exposure.equalize_hist(shading), emboss).clip(0, 1)
    drops = liquid * ndimage.uniform_filter(shading, 3)
    return x + strength * (drops / max(drops.max(), 1e-9))[..., None] * WATER


def _smoke(x: Pixels, random: Generator, amount: float, decay: float) -> Pixels:
    """A diamond-square fractal that wraps around."""
    plasma, amplitude = np.zeros((1, 1)), 1.0
    while len(plasma) < max(x.shape[:2]):
        noise = random.uniform(-amplitude, amplitude, (3, *plasma.shape))
        across, down = plasma + np.roll(plasma, -1, 1), plasma + np.roll(plasma, -1, 0)
        centres = (across + np.roll(across, -1, 0)) / 4 + noise[0]
        finer = np.empty((2 * len(plasma),) * 2)
        finer[::2, ::2], finer[1::2, 1::2] = plasma, centres
        finer[::2, 1::2] = (across + centres + np.roll(centres, 1, 0)) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + np.roll(centres, 1, 1)) / 4 + noise[2]
        plasma, amplitude = finer, amplitude / decay**2
    plasma = ((plasma - plasma.min()) / np.ptp(plasma))[: x.shape[0], : x.shape[1], None]
    return (x + amount * plasma) * x.max() / (x.max() + amount)


CORRUPTIONS: dict[str, tuple[Callable[..., Pixels], Sequence[Any]]] = {
    "gaussian_noise": (lambda x, r, c: x + r.normal(0, c, x.shape), (0.08, 0.12, 0.18, 0.26, 0.38)),
    "shot_noise": (lambda x, r, c: r.poisson(x * c) / c, (60, 25, 12, 5, 3)),
    "impulse_noise": (_impulse, (0.03, 0.06, 0.09, 0.17, 0.27)),
    "speckle_noise": (lambda x, r, c: x * r.normal(1, c, x.shape), (0.15, 0.2, 0.35, 0.45, 0.6)),
    "gaussian_blur": (lambda x, r, c: _smooth(x, c), (1, 2, 3, 4, 6)),
    "defocus_blur": (_defocus, ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))),
    "glass_blur": (_glass, ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))),
    "motion_blur": (_motion, ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))),
    "zoom_blur": (_zoom, ((1.11, 0.01), (1.15, 0.01), (1.2, 0.02), (1.24, 0.02), (1.3, 0.03))),
    "contrast": (lambda x, r, c: c * x + (1 - c) * x.mean((0, 1)), (0.4, 0.3, 0.2, 0.1, 0.05)),
    "brightness": (lambda x, r, c: _in_hsv(x, 2, 1, c), (0.1, 0.2, 0.3, 0.4, 0.5)),
    "saturate": (
        lambda x, r, *c: _in_hsv(x, 1, *c),
        ((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)),
    ),
    "pixelate": (_pixelate, (0.6, 0.5, 0.4, 0.3, 0.25)),
    "jpeg": (_jpeg, (25, 18, 15, 10, 7)),
    "elastic": (_elastic, (12.5, 16.25, 21.25, 25, 30)),
    "spatter": (
        _spatter,
        (
            (0.65, 0.3, 4, 0.69, 0.6, False),
            (0.65, 0.3, 3, 0.68, 0.6, False),
            (0.65, 0.3, 2, 0.68, 0.5, False),
            (0.65, 0.3, 1, 0.65, 1.5, True),
            (0.67, 0.4, 1, 0.65, 1.5, True),
        ),
    ),
    "smoke": (_smoke, ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))),
    "gamma": (lambda x, r, c: x**c, (1.2, 1.4, 1.6, 1.8, 2.0)),
}
