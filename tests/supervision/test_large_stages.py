"""A stage whose records have moved to temporary files is supervised and audited like any other."""

from hypothesis import given
from hypothesis import strategies as st

import rankmedic
from benchmarks import million
from rankmedic.model.ranks import RankSet, RankTimes
from rankmedic.storage import spill


def test_a_stage_beyond_what_memory_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 10)
    monkeypatch.setattr(million, "FAILURE_RATE", 0.05)
    report = million.supervise(tmp_path, 300)
    (stage,) = report.stages
    assert (report.ok, stage.checked, stage.documents.written, stage.steps[0].sent) == (True, 300, 300_000, 300_000)
    assert stage.recovered
    (tmp_path / "out/00250.jsonl.gz").unlink()
    assert [(alert.kind, alert.ranks) for alert in rankmedic.verify(tmp_path / "logs").alerts] == [
        ("output_missing", (250,))
    ]


@given(st.lists(st.tuples(st.integers(0, 20), st.none() | st.floats(0, 1e10))))
def test_the_compact_containers_behave_like_pythons_own(changes):
    in_memory, spill.IN_MEMORY = spill.IN_MEMORY, 3
    try:
        plain, times, spilled, ranks = {}, RankTimes(), spill.SpillMap(), RankSet()
        for rank, time in changes:
            for mapping in (plain, times, spilled):
                mapping.pop(rank, None) if time is None else mapping.update({rank: time})
            ranks.discard(rank) if time is None else ranks.add(rank)
    finally:
        spill.IN_MEMORY = in_memory
    assert list(spilled.items()) == list(plain.items())
    assert list(times.items()) == sorted(plain.items())
    assert (list(ranks), len(ranks), len(spilled), bool(spilled)) == (
        sorted(plain),
        len(plain),
        len(plain),
        bool(plain),
    )
