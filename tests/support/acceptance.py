"""The twelve-rank night: real faults on a real S3 server, under a real Prefect flow."""

import json
import sqlite3
from collections import Counter
from pathlib import Path

from rankmedic.demo.proxy import RESET, SLOW_DOWN
from rankmedic.demo.receiver import as_plain_text
from tests.support.night import CANARY, documents_of


def check_the_night(night, proxy, slack, **options):
    night.script(12, {5: ["kill"], 7: "bug"})
    planned = {1: [RESET], 3: [SLOW_DOWN, SLOW_DOWN]}

    def rule(method, path):
        for rank, faults in planned.items():
            if method == "GET" and f"part-{rank:03d}." in path:
                return dict(enumerate(faults, 1)).get(len(night.records(rank)))
        return None

    proxy.rule = rule
    night.env |= {"SLACK_WEBHOOK_URL": slack.url, "PREFECT_HOME": str(night.home / "prefect")}
    result = night.run(prefect=True, as_json=False, **options)

    assert result.status == 1, result.err
    assert "11 of 12 ranks complete" in result.out, result.err
    assert night.attempts() == [1, 2, 1, 3, 1, 2, 1, 1, 1, 1, 1, 1]
    others = set(range(12)) - {7}
    assert night.output(ranks=others) == documents_of(others)
    (message,) = slack.messages
    assert "KeyError: 'language'" in as_plain_text(message)
    assert 'return row["language"]' in as_plain_text(message)

    assert CANARY in night.read("logs0/logs/task_00007.log").decode(), "datatrove's own log does show it"
    prefect = b"".join(path.read_bytes() for path in Path(night.env["PREFECT_HOME"]).rglob("*") if path.is_file())
    for text in (json.dumps(message), result.out, result.err, night.journal_text(), prefect.decode("latin-1")):
        assert CANARY not in text
        assert slack.url not in text

    with sqlite3.connect(night.home / "prefect" / "prefect.db") as database:
        assert database.execute("select state_type from flow_run").fetchall() == [("FAILED",)]
        tasks = Counter(name.split()[0].strip(",") for (name,) in database.execute("select name from task_run"))
        artifacts = [data for (data,) in database.execute("select data from artifact where type = 'markdown'")]
    assert set(tasks) == {"supervise", "diagnose", "resubmit", "notify"}
    assert len(artifacts) == 1
    assert "KeyError: 'language'" in artifacts[0]
