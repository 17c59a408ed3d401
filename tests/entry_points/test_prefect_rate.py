"""How many requests the tasks make to a real Prefect server."""

import sys
import time

import pytest

from rankmedic.demo.proxy import FaultyProxy
from tests.support.night import rankmedic
from tests.support.prefect import prefect_server

FLOW = """
import rankmedic
from prefect import flow
from rankmedic.tasks import supervise

@flow
def fifty():
    commands = [rankmedic.Command(["sleep", "8"], tasks=8, workers=1, logging_dir=f"logs/{n}") for n in range(50)]
    print(sum(report.ok for report in supervise.map(commands).result()))

fifty()
"""


@pytest.mark.system
def test_fifty_tasks_make_fewer_than_200_requests_a_minute(tmp_path):
    (tmp_path / "fifty.py").write_text(FLOW)
    times = []
    with prefect_server(tmp_path) as server, FaultyProxy(server.url) as proxy:
        proxy.on_headers = lambda headers: headers["Upgrade"] or times.append(time.monotonic())
        env = server.env | {"PREFECT_API_URL": f"{proxy.url}/api"}
        result = rankmedic(command=[sys.executable, "fifty.py"], env=env, cwd=tmp_path)
    assert result.out.split() == ["50"], result.err[-3000:]
    print(busiest := max(sum(start <= at < start + 60 for at in times) for start in times))
    assert busiest < 200
