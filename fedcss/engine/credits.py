"""What a run records of the classes that it used, so that a report can name them without them."""

from fedcss.scenario.options import groups_in
from fedcss.scenario.schema import Scenario

PICKING_KEYS = (
    "strategy.name",
    "strategy.replay.generator",
    "aggregation.name",
    "model.network.name",
)


def methods_of(scenario: Scenario) -> dict[str, dict[str, str]]:
    """Give for each key that picks a method its class's name, and its docstring's first line."""
    classes = {".".join(map(str, where)): type(group) for where, group in groups_in(scenario)}
    return {
        key: {"title": picked.__name__, "about": (picked.__doc__ or "").strip().partition("\n")[0]}
        for key in PICKING_KEYS
        if (picked := classes.get(key.rpartition(".")[0]))
    }
