"""Flower's SecAgg+, with its messages carried as bytes, so that it works on every transport."""

import hashlib
import importlib
import math
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fedcss.core.errors import RunError
from fedcss.core.flower_identity import identify
from fedcss.privacy.addends import digit_bits

Vector = NDArray[np.float64]
Exchange = Callable[[str, dict[int, bytes]], dict[int, bytes]]

MOST_SHARES = 9
"""Each site shares its keys with this many others at most."""
FIRST_NODE = 100
MASKING_MODULES = (
    "flwr.client.mod.secure_aggregation.secaggplus_mod",
    "flwr.server.workflow.secure_aggregation.secaggplus_workflow",
)


def total(client_indices: Sequence[int], order: str, exchange: Exchange) -> Vector:
    """The range is set so that Flower's random rounding leaves whole numbers as they are."""
    from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
    from flwr.common import FitIns, parameters_to_ndarrays
    from flwr.server import LegacyContext
    from flwr.server.workflow import SecAggPlusWorkflow
    from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key

    _prepare_flower()
    means, bits = [], digit_bits(len(client_indices))

    def configure_fit(_round: int, parameters: Any, _clients: Any) -> list[Any]:
        nodes = (
            SimpleNamespace(node_id=FIRST_NODE + client_index) for client_index in client_indices
        )
        return [(node, FitIns(parameters, {"order": order})) for node in nodes]

    def aggregate_fit(_round: int, results: Any, _failures: Any) -> tuple[None, dict[str, Any]]:
        means.extend(parameters_to_ndarrays(results[0][1].parameters))
        return None, {}

    def send_and_receive(messages: Iterable[Any], timeout: float | None) -> list[Any]:
        asked = {message.metadata.dst_node_id - FIRST_NODE: message for message in messages}
        stage = _stage(next(iter(asked.values())).content)
        replies = exchange(
            stage,
            {client_index: _encode(asked[client_index].content) for client_index in sorted(asked)},
        )
        return [
            type(asked[client_index])(_decode(one), reply_to=asked[client_index])
            for client_index, one in replies.items()
        ]

    state = RecordDict(
        {
            MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}),
            MAIN_PARAMS_RECORD: ArrayRecord(),
        }
    )
    strategy = SimpleNamespace(configure_fit=configure_fit, aggregate_fit=aggregate_fit)
    workflow = SecAggPlusWorkflow(
        MOST_SHARES if len(client_indices) > MOST_SHARES else 1.0,
        0.7,
        max_weight=1,
        clipping_range=2.0 ** (bits - 1),
        quantization_range=2**bits,
    )
    context = LegacyContext(Context(0, 0, {}, state, {}), strategy=cast(Any, strategy))
    workflow(cast(Any, SimpleNamespace(send_and_receive=send_and_receive)), context)
    if not means:
        raise RunError("secure aggregation halted before the sum was unmasked")
    return np.rint(means[0] * len(client_indices))


def answer(
    client_index: int, message: bytes, state: bytes, vector: Callable[[str], Vector]
) -> tuple[bytes, bytes]:
    from flwr.app import Context, Message
    from flwr.client.mod import secaggplus_mod
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
    from flwr.compat.common.recorddict_compat import fitres_to_recorddict, recorddict_to_fitins

    def fit(request: Message, _context: Context) -> Message:
        order = str(recorddict_to_fitins(request.content, keep_input=True).config["order"])
        result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([vector(order)]), 1, {})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=request)

    _prepare_flower()
    context = Context(0, FIRST_NODE + client_index, {}, _decode(state), {})
    reply = secaggplus_mod(
        Message(_decode(message), FIRST_NODE + client_index, "train"), context, fit
    )
    return _encode(reply.content), _encode(context.state)


def draw_masks(seed: bytes, modulus: int, shapes: Sequence[tuple[int, ...]]) -> list[NDArray[Any]]:
    """Masks from SHAKE-256. Flower's own come from 32 bits of the seed, which can all be tried."""
    sizes = [math.prod(shape) for shape in shapes]
    words = np.frombuffer(hashlib.shake_256(seed).digest(4 * sum(sizes)), "<u4")
    masks = np.split(words.astype(np.int64) & (modulus - 1), np.cumsum(sizes)[:-1])
    return [mask.reshape(shape) for mask, shape in zip(masks, shapes, strict=True)]


def _prepare_flower() -> None:
    """Replace Flower's masks and, outside a Flower run, say who makes the messages."""
    for module in MASKING_MODULES:
        vars(importlib.import_module(module))["pseudo_rand_gen"] = draw_masks
    identify()


def _stage(content: Any) -> str:
    from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key

    return str(content.config_records[RECORD_KEY_CONFIGS][Key.STAGE])


def _encode(content: Any) -> bytes:
    from flwr.common.serde import recorddict_to_proto

    return bytes(recorddict_to_proto(content).SerializeToString())


def _decode(data: bytes) -> Any:
    from flwr.common.serde import recorddict_from_proto
    from flwr.proto.recorddict_pb2 import RecordDict

    return recorddict_from_proto(RecordDict.FromString(data))
