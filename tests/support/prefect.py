"""A real Prefect server and worker, set up with the commands that the manual gives."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import free_port, serving, until

PREFECT = str(Path(sys.executable).with_name("prefect"))


class Prefect:
    def __init__(self, home, host, port):
        self.home, self.url = home, f"http://{host}:{port}"
        own = {
            "PREFECT_HOME": str(home / "prefect"),
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PWD": str(home),
        }
        # S3 and Slack are to come from blocks alone.
        self.env = {k: v for k, v in os.environ.items() if "ACCESS_KEY" not in k} | own
        self.env["AWS_ENDPOINT_URL"] = "http://127.0.0.1:1"

    def command(self, *words, env=None):
        done = subprocess.run(words, env=self.env | (env or {}), cwd=self.home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def api(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/{path}", data, {"Content-Type": "application/json"})
        while True:
            try:
                with urllib.request.urlopen(request) as answer:
                    return json.loads(answer.read() or "null")
            except urllib.error.HTTPError as error:
                if error.code != 503:  # its SQLite database is locked, which Prefect's own client also waits out
                    raise
                time.sleep(0.5)

    def deployment(self, name):
        return f"deployments/{self.api(f'deployments/name/{name}')['id']}"

    def start(self, name, **parameters):
        return self.api(f"{self.deployment(name)}/create_flow_run", {"parameters": parameters})["id"]

    def end_of(self, flow_run):
        def state():
            found = self.api(f"flow_runs/{flow_run}")["state_type"]
            return found in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and found

        return until(state, 240, 0.5)

    def of(self, flow_run, kind):
        return self.api(f"{kind}/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})

    def worker(self):
        command = [PREFECT, "worker", "start", "--pool", "rankmedic"]
        return serving(command, self.home / "worker.log", env=self.env, cwd=self.home)


@contextmanager
def prefect_server(home, host="127.0.0.1", program=PREFECT):
    port = free_port()
    server = Prefect(home, host, port)
    command = [program, "server", "start", "--host", host, "--port", port]
    with serving(command, home / "server.log", f"{server.url}/api/health", env=server.env):
        yield server
