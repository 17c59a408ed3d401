"""What users have stored opens whole."""

import json
import os
import shutil

import pytest

import rankmedic
from rankmedic.analysis.history.load import load_history
from rankmedic.errors import StorageError
from rankmedic.journal import store
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.pins import read_pins
from rankmedic.model.events import Started
from rankmedic.outputs.archive import stored_report
from rankmedic.storage.folder import Folder


@pytest.fixture
def stored(data, tmp_path):
    folder = shutil.copytree(data / "journal-v1", tmp_path / "logs")
    os.utime(folder / "executor.json", (0, 0))  # or the checkout could pass for a launch after the journal
    return folder


def test_a_journal_of_version_1(stored):
    folder = Folder.open(str(stored))
    ledger = store.read_ledger(folder)
    assert {rank: len(attempts) for rank, attempts in ledger.attempts.items()} == {0: 1, 1: 3, 2: 3, 3: 1}
    assert ledger.dropped == ["/data/in/part-006.jsonl"]
    events = (json.loads(line) for file in stored.glob("rankmedic/events/*") for line in file.read_text().splitlines())
    (repair,) = (each for each in events if each.get("event") == "input_replaced")
    assert read_pins(folder)[0].files["part-002.jsonl"] == repair["stamp"]
    assert all(log.closed and log.is_summarised and log.posted for log in ledger.runs.values())
    assert "ConnectionResetError" in store.stored_evidence(folder, ledger.attempts[2][1]).log
    assert len(read_pins(folder)[0].order) == 8
    assert load_history([folder]).kinds["KILLED"].recovered == 1
    assert [stored_report(folder, run).stages[0].recovered for run in ledger.runs] == [(1,), ()]
    (group,) = rankmedic.diagnose(stored).stages[0].groups
    assert (group.phrase, group.ranks, group.attempts) == ("CODE_BUG", (2,), 2)


def test_unknown_events_are_skipped_and_a_later_version_is_named(stored):
    file = max((stored / "rankmedic/events").iterdir())
    text = file.read_text()
    file.write_text(text.replace('"event":"started"', '"new":1,"event":"started"') + '{"event":"new"}\n')
    assert rankmedic.diagnose(stored).stages[0].failed == 1
    file.write_text(text.replace('"version": 1', '"version": 3'))
    with pytest.raises(StorageError, match="upgrade"):
        rankmedic.diagnose(stored)


def test_a_reader_that_follows_a_journal_over_many_files_sees_each_event_once(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 500)
    folder = Folder.open(str(tmp_path))
    journal, reader = store.Journal(folder, Ledger(), "run"), store.JournalReader(folder)
    for rank in range(30):
        journal.record(Started(rank=rank, attempt=1))
        journal.flush()
        for file in (tmp_path / "rankmedic/events").iterdir():
            os.utime(file, (1, 1))  # as on a store whose times are whole seconds
        if rank % 3 == 2:
            assert reader.refresh().attempts == journal.ledger.attempts
