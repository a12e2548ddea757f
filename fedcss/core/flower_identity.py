"""Flower's messages name their maker, whom only a running Flower app has."""

import logging


def identify() -> None:
    """Outside a Flower run, say who makes the messages, and keep Flower's log to warnings."""
    from flwr.supercore.task_identity import TaskIdentity

    for name in ("run_id", "node_id", "task_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, 1)
            logging.getLogger("flwr").setLevel(logging.WARNING)
