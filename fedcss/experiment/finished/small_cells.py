"""The rules that say which cells of a table may be shown, given the groups behind each.

A cell is one class at one site: its row of a confusion matrix, or the images of one arrival. The
site `all` is the sum of the others, so a small cell is hidden together with further cells until
what can be had by subtraction rests on `min_count` groups too.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from fedcss.core.labels import ALL, BACKGROUND

K = TypeVar("K")
Cell = tuple[str, str]
"""A site and a class."""


def hidden_keys(groups: Mapping[K, set[str]], min_count: int, given: Iterable[K] = ()) -> set[K]:
    """Hide the small terms of a sum, and then the next smallest until they are many together."""
    hidden = {key for key in groups if len(groups[key]) < min_count} | (groups.keys() & set(given))
    behind = {group for key in hidden for group in groups[key]}
    for key in sorted(groups, key=lambda key: (len(groups[key]), str(key))):
        if 0 < len(behind) < min_count:
            hidden.add(key)
            behind |= groups[key]
    return hidden


def shown_cells(groups: Mapping[Cell, set[str]], min_count: int) -> set[Cell]:
    """The rows of one part's confusion matrices that may be shown, those of `all` included.

    In segmentation a site's rows add up to whole frames, and an IoU holds the sum of a column. So
    a site with any hidden row hides its background too, and a tiny site hides among whole sites.
    """
    by_class: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for (site, label), members in groups.items():
        by_class[label][site] = members
    shown = {
        (ALL, label)
        for label, sites in by_class.items()
        if len(set().union(*sites.values())) >= min_count
    }
    frames = by_class.pop(BACKGROUND, {})
    tiny = hidden_keys(frames, min_count)
    partial = set(tiny)
    for label, sites in by_class.items():
        hidden = hidden_keys(sites, min_count, tiny)
        shown |= {(site, label) for site in sites.keys() - hidden}
        partial |= hidden
    return shown | {(site, BACKGROUND) for site in frames.keys() - partial}


def shown_means(groups: Mapping[Cell, set[str]], min_count: int, given: set[Cell]) -> set[Cell]:
    """The means over images that may be shown, those of `all` included, apart from `given` ones."""
    shown = set()
    for label in {label for _, label in groups}:
        cells = {cell: members for cell, members in groups.items() if cell[1] == label}
        shown |= cells.keys() - hidden_keys(cells, min_count, given)
        if len(set().union(*cells.values())) >= min_count:
            shown.add((ALL, label))
    return shown


def apart(
    rule: Callable[[Mapping[Cell, set[str]]], set[Cell]],
    groups: Mapping[Cell, set[str]],
    external: Collection[str],
) -> set[Cell]:
    """Apply a rule to the sites of `all` together, and to each external site by itself."""
    shown = rule({cell: one for cell, one in groups.items() if cell[0] not in external})
    for site in external:
        own = {cell: one for cell, one in groups.items() if cell[0] == site}
        shown |= rule(own) & own.keys()
    return shown
