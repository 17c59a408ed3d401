"""Pins each dataset of the Hub to one commit, so that all attempts share out the same rows."""

from rankmedic.errors import describe
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Alerted
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.stage import Stage
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact


def pin_revisions(stage: Stage, graph: StageGraph) -> dict[str, str]:
    """Return the commit of each dataset by its key: the stage's own, an earlier stage's, or else today's."""
    if not stage.workload.datasets:
        return {}
    state = stage.state
    stages = graph.ancestors(stage)
    if not stage.ledger.must_pin_anew and (state.completed or state.left_open or state.is_shared):
        stages.append(stage)
    known: dict[str, str] = {}
    for each in stages:
        if each.ledger.configured:
            known |= each.ledger.configured.revisions
    revisions = {}
    for dataset in stage.workload.datasets:
        try:
            revisions[dataset.key] = known.get(dataset.key) or dataset.commit_now()
        except Exception as error:  # the Hub's client has errors of its own, and the ranks will say more
            text = (
                f"The dataset {dataset.name} could not be pinned to a commit, so its ranks may have read different "
                f"versions: {describe(error):.300}. Give the reader a commit as its `revision`."
            )
            alert = Alert(kind=AlertKind.INPUT_UNPINNED, logging_dir=redact(stage.url), text=redact(printable(text)))
            stage.record(Alerted(alert=alert))
    return revisions
