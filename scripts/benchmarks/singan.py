"""The SinGAN bank against one plain float32 SinGAN after another.

Each level is started for real, with any compiling, then timed over a few iterations and
extrapolated to its full length.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.plain_singan import PlainSinGAN
from benchmarks.timing import Row, finished
from fedcss.device import device, precision, seeded
from fedcss.replay.singan.bank import Bank, LevelTraining, resize
from fedcss.replay.singan.schedule import PRESETS, GanSchedule, Preset

TIMED_ITERATIONS = 5


def authors(scratch: Path) -> Iterator[Row]:
    return _compare("authors", 40, (188, 250))


def fast(scratch: Path) -> Iterator[Row]:
    return _compare("fast", 40, (188, 250))


def on_cpu(scratch: Path) -> Iterator[Row]:
    return _compare("tiny", 8, (64, 64))


def _compare(preset: Preset, count: int, size: tuple[int, int]) -> Iterator[Row]:
    pictures = resize(torch.randn(count, 3, 12, 16, generator=seeded(0)) / 2, size).to(device())
    start_up, iterations = _bank_seconds(pictures, PRESETS[preset])
    plain = _plain_seconds(pictures[0], PRESETS[preset])
    _check_agreement(pictures[:2])
    work = f"SinGAN, {preset}, {count} images of {size[1]}x{size[0]}, {device()}, extrapolated"
    yield Row(work, plain, (start_up + iterations) / count, "s an image")
    yield Row("  of which compiling and starting, measured", None, start_up / count, "s an image")


def _bank_seconds(pictures: Tensor, schedule: GanSchedule) -> tuple[float, float]:
    bank = Bank(pictures, range(len(pictures)), schedule, precision())
    start_up = total = 0.0
    for level in range(len(bank.sizes)):
        results, iteration_seconds = [], {}
        parts = list(bank.parts(level))
        for part in parts:
            trainings: list[LevelTraining] = []
            start_up += finished(partial(_start, part, trainings))
            if len(part.seeds) not in iteration_seconds:
                timed = finished(partial(trainings[0].run, range(TIMED_ITERATIONS)))
                iteration_seconds[len(part.seeds)] = timed / TIMED_ITERATIONS
            results.append(trainings[0].result())
        for size, repeats in Counter(len(part.seeds) for part in parts).items():
            total += repeats * iteration_seconds[size] * (schedule.iterations_at(level) - 1)
        bank = bank.with_level({name: torch.cat([r[name] for r in results]) for name in results[0]})
        print(f"level {level}: {iteration_seconds} s an iteration, by bank size", file=sys.stderr)
    return start_up, total


def _start(part: Bank, trainings: list[LevelTraining]) -> None:
    trainings.append(LevelTraining(part))
    trainings[0].run(range(1))


def _plain_seconds(picture: Tensor, schedule: GanSchedule) -> float:
    plain = PlainSinGAN(picture, 0, schedule)
    total = 0.0
    for level in range(len(plain.sizes)):
        plain.begin_level()
        plain.iterate(0)
        times = sorted(finished(partial(plain.iterate, 0)) for _ in range(TIMED_ITERATIONS))
        total += times[len(times) // 2] * schedule.iterations_at(level)
        plain.end_level()
    return total


def _check_agreement(pictures: Tensor) -> None:
    """The path that was timed must learn as well as the plain one."""
    schedule = replace(PRESETS["fast"], size=32, iterations=40)
    bank = Bank(pictures, range(len(pictures)), schedule, precision()).fit()
    plain = PlainSinGAN(pictures[0], 0, schedule)
    for level in range(len(plain.sizes)):
        plain.begin_level()
        for iteration in range(schedule.iterations_at(level)):
            plain.iterate(iteration)
        plain.end_level()
    ours, theirs = (
        (picture - plain.real[0]).square().mean().sqrt().item()
        for picture in (bank.levels[-1]["reconstruction"][0], plain.reconstruction[0])
    )
    if not ours < 1.5 * theirs:
        raise AssertionError(f"the bank reconstructs to {ours:.3f}, the plain one to {theirs:.3f}")
