"""What a Ray worker runs. It is sent by value, and so may use nothing but Ray and the standard library."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import ray


def run_job(runner: bytes, submissions: bytes, environment: dict[str, str]) -> Iterator[str]:
    """Yields the lines that the runner's agent prints."""
    with tempfile.NamedTemporaryFile(prefix="rankmedic-", suffix=".zip") as bundle:
        bundle.write(runner)
        bundle.flush()
        own = {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),  # a runtime_env adds to it
            "RAY_NODELIST": ray.util.get_node_ip_address(),
            "RAY_NODEID": "0",
        }
        with subprocess.Popen(
            [sys.executable, "-u", bundle.name],
            env=os.environ | own | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as agent:
            assert agent.stdin
            assert agent.stdout
            agent.stdin.write(submissions)
            agent.stdin.flush()
            for line in agent.stdout:
                yield line.decode(errors="replace")
