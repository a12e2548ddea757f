"""What a round costs when sites do no work, against stock Flower FedAvg on the same Ray.

fedcss's figure includes its gate and a checkpoint for every round.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.timing import Row, seconds
from fedcss.core.payloads import WEIGHTS, Arrays, Payload
from fedcss.data.partition import ClientData
from fedcss.device import within
from fedcss.engine.loop import Federation
from fedcss.engine.messages import Transport
from fedcss.engine.plan import Plan
from fedcss.engine.site import SiteHost
from fedcss.experiment.planning.plans import plan_runs
from fedcss.method.protocol import Client, ClientContext, Server
from fedcss.method.weights.server import WeightsServer
from fedcss.runtime import secagg
from fedcss.runtime.isolation import isolated
from fedcss.runtime.offline import offline_environment
from fedcss.scenario.settings import Resources, Settings
from fedcss.scenario.timeline import Step
from fedcss.store.run_folder import RunFolder
from fedcss.strategies.finetune import Finetune

SITES, TENSORS, ROUNDS, WARM_UP = 4, 200, 10, 3
RESOURCES = Resources(cpus_per_site=1)
Send = Callable[[Any], None]


def measure(scratch: Path) -> Iterator[Row]:
    for megabytes in (45, 235):
        medians = []
        for work in (_stock, _ours):
            with closing(isolated(partial(work, megabytes), offline_environment)) as results:
                medians.append(statistics.median(next(results)[WARM_UP:]))
        yield Row(f"Round overhead, {SITES} sites, {megabytes} MB", medians[0], medians[1])


def _weights(megabytes: int) -> Arrays:
    return {f"layer{at}": torch.randn(megabytes * 10**6 // 4 // TENSORS) for at in range(TENSORS)}


class EchoClient(Client):
    def train(self, round_index: int, model: Arrays) -> Payload:
        return Payload(WEIGHTS.name, model | {"count": torch.tensor(1)})


class Echo(Finetune):
    megabytes: int

    def server(self, settings: Settings) -> Server:
        weights = _weights(self.megabytes)

        class EchoServer(WeightsServer):
            def grow(self, model: Arrays, step: Step) -> Arrays:
                return weights

        return EchoServer(settings, partial(self.build, settings, (), load=True), self.begin)

    def client(self, context: ClientContext) -> Client:
        return EchoClient()


def _ours(megabytes: int, scratch: Path, send: Send) -> None:
    from fedcss.runtime.simulation import simulate, start_local_ray

    overrides = {
        "sites": {"count": SITES},
        "training.rounds": ROUNDS,
        "resources": RESOURCES,
        "aggregation.name": "fedavg",
    }
    (demo,) = plan_runs(["demo-endoscopy"], overrides)
    scenario = demo.scenario.model_copy(update={"strategy": Echo(name="echo", megabytes=megabytes)})
    host = SiteHost(
        scenario, demo.steps, ClientData("site", {"train": ()}, ()), demo.source, secagg
    )

    def main(transport: Transport, workers: int) -> None:
        plan = Plan(scenario, demo.sites, demo.steps, {})
        federation = Federation(plan, RunFolder(scratch / "run"), transport, secagg, lambda _: None)
        with within(RESOURCES):
            send([seconds(federation.advance) for _ in range(1 + ROUNDS)][1:])

    start_local_ray(scratch, RESOURCES, SITES)
    simulate(main, lambda: host.answer, SITES, RESOURCES, local=True)


def _stock(megabytes: int, scratch: Path, send: Send) -> None:
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    from fedcss.runtime.simulation import start_local_ray

    client, server = ClientApp(), ServerApp()

    @client.train()
    def echo(message: Message, context: Context) -> Message:
        torch.set_num_threads(1)  # Flower converts to tensors only where torch is imported.
        arrays = ArrayRecord(message.content.array_records["arrays"].to_torch_state_dict())
        content = RecordDict(
            {"arrays": arrays, "metrics": MetricRecord({"num-examples": 1, "loss": 0.0})}
        )
        return Message(content, reply_to=message)

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        ends: list[float] = []
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=SITES, min_available_nodes=SITES)
        arrays = ArrayRecord(_weights(megabytes))
        result = strategy.start(
            grid, arrays, ROUNDS, evaluate_fn=lambda *_: ends.append(time.perf_counter())
        )
        assert len(result.train_metrics_clientapp) == ROUNDS, "FedAvg hides failed rounds"
        send([end - start for start, end in itertools.pairwise(ends)])

    start_local_ray(scratch, RESOURCES, SITES, object_store_bytes=6 * 2**30)
    run_simulation(server, client, SITES, "ray", {"client_resources": {"num_cpus": 1}})
