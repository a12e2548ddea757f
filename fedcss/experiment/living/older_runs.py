"""The steps of a run that fedcss 0.2 or 0.3 began, read from its tables in place of its history."""

from pydantic import TypeAdapter

from fedcss.engine.plan import Plan, strategy_of
from fedcss.store.files import read_csv
from fedcss.store.history import StepRecord, lasting_files
from fedcss.store.journal import Entry
from fedcss.store.run_folder import RunFolder

TABLES = {
    "messages": "messages",
    "absences": "absences",
    "spending": "ledger",
    "releases": "releases",
    "withheld": "withheld",
}
"""For each field of a journal's entry, the table that it was written to."""

_ENTRY = TypeAdapter(Entry)


def lacks(plan: Plan, longer: Plan) -> str | None:
    """Say what such a run has not kept that a longer one would need, if there is anything."""
    strategy, older = strategy_of(plan.scenario), "a version of fedcss before 0.4 did not keep"
    if strategy.personal(plan.scenario):
        return f"{older} each site's own model after each step"
    if strategy.overrides("server"):
        return f"{older} what a plug-in's server held beside the model"
    if longer.scenario.evaluation.every:
        return f"{older} the counts behind rounds.csv, which evaluation.every needs"
    return None


def records_from_tables(plan: Plan, folder: RunFolder) -> list[StepRecord]:
    """A step's rows all go into the entry of its last round, apart from those of its closing."""
    scenario, strategy = plan.scenario, strategy_of(plan.scenario)
    paths = {field: folder.table(name) for field, name in TABLES.items()}
    tables = {field: read_csv(path) for field, path in paths.items() if path.is_file()}
    files = {site: lasting_files(folder.site(at, site)) for at, site in enumerate(plan.clients)}
    records = []
    for step in plan.steps:
        rows = {
            field: [row for row in table if row["step"] == str(step.index)]
            for field, table in tables.items()
        }
        entry, last = _ENTRY.validate_python({"model": 0, **rows}), step == plan.steps[-1]
        entry.messages = [one for one in entry.messages if one.kind != "evaluation"]
        if strategy.keeps and strategy.receives(scenario) and not last:
            del entry.messages[-sum(site.present(step.index) for site in plan.sites.values()) :]
        empty = [Entry(0) for _ in range(strategy.rounds(scenario, step))]
        known = files if last or not any(files.values()) else None
        records.append(StepRecord([*empty, entry], known, None if last else known))
    return records
