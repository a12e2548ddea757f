"""A batch inside one Flower simulation. This runs in the isolated process."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.start_up import preload
from fedcss.engine.events import Event, Note, Outcome
from fedcss.engine.messages import Answer, Transport, WorkerLostError
from fedcss.experiment.running.folders import Job


@dataclass(frozen=True)
class RayBatch:
    """Jobs that ask for the same resources, and so can share their workers."""

    jobs: Sequence[Job]
    address: str | None

    def __call__(self, scratch: Path, send: Callable[[Event | WorkerLostError], None]) -> None:
        preload("fedcss.runtime.simulation")
        from fedcss.runtime import simulation

        def main(transport: Transport, workers: int) -> None:
            preload("fedcss.experiment.running.wiring")
            from fedcss.experiment.running.wiring import execute

            pool = ThreadPoolExecutor(workers)
            for run in as_completed(
                pool.submit(execute, job, transport, send) for job in self.jobs
            ):
                if error := run.exception():
                    send(WorkerLostError(str(error)))

        resources = self.jobs[0].plan.scenario.resources
        sites = [len(job.plan.clients) for job in self.jobs]
        try:
            if self.address:
                simulation.attach_to_ray(scratch, self.address, self._shared_paths())
                for text, job in product(simulation.check_gpus(resources), self.jobs):
                    send(Note(job.name, text))
            else:
                simulation.start_local_ray(scratch, resources, most_workers=sum(sites))
            simulation.simulate(main, _get_ready, max(sites), resources, local=not self.address)
        except InputError as error:
            for job in self.jobs:
                send(Outcome(job.name, error.problems, bad_input=True))

    def _shared_paths(self) -> list[Path]:
        """The folder of the runs, and then what the sites read."""
        scenarios = [job.plan.scenario for job in self.jobs]
        sources = [data for one in scenarios for data in (one.data, *one.own_data.values())]
        read = {value for data in sources for _, value in data if isinstance(value, Path)}
        read |= {one.model.file for one in scenarios if one.model.file}
        return [self.jobs[0].folder.path.parent, *sorted(read)]


def _get_ready() -> Answer:
    """Here a worker imports torch, which the process that starts Ray need not wait for."""
    preload("fedcss.experiment.running.wiring")
    from fedcss.experiment.running.wiring import answer

    return answer
