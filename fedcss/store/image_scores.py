"""The scores of single images, which stay in their site's private folder."""

from pathlib import Path


def image_table(site_folder: Path, step: int, part: str) -> Path:
    """Name the table of a site's `test` or `validation` images after a step."""
    return site_folder / "scores" / f"{step}-{part}.csv"
