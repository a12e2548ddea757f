"""A simulation whose sites each wait for all the others, on a driver that has one core."""

import os
import time

from fedcss.engine.messages import Reply, Request
from fedcss.scenario.settings import Resources

SITES = 6
"""One more than the threads that Flower gives a driver of one core."""


def wait_for_the_others(request):
    request.upload.touch()
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if len(list(request.folder.glob("here-*"))) == SITES:
            return Reply(("met",))
        time.sleep(0.1)
    return Reply(("alone",))


def meet(folder, scratch, send):
    from fedcss.runtime import simulation

    def main(transport, _workers):
        requests = [
            Request(f"site {at}", at, folder, "train", 0, 0, None, folder / f"here-{at}")
            for at in range(SITES)
        ]
        send([reply.kinds[0] for reply in transport.exchange(requests)])

    resources = Resources(cpus_per_site=1, gpus_per_site=0)
    simulation.cpu_count = lambda: SITES
    simulation.start_local_ray(scratch, resources, SITES)
    os.cpu_count = os.process_cpu_count = lambda: 1
    simulation.simulate(main, lambda: wait_for_the_others, SITES, resources, local=True)
