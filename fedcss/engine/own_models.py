"""Where each site has a model of its own: reading one, and choosing the one for outsiders."""

from fedcss.core.payloads import Arrays
from fedcss.engine.plan import Plan
from fedcss.engine.site import own_arrays
from fedcss.scenario.timeline import Step
from fedcss.store.run_folder import RunFolder


def own_model(plan: Plan, folder: RunFolder, site: str, step: Step, shared: Arrays) -> Arrays:
    """A simulated site's model after a step: the shared arrays, and over them what it has kept."""
    kept = own_arrays(folder.site(plan.clients.index(site), site))
    return shared | kept.before(step.index + 1, 0)
