"""A real datatrove pipeline that meets the faults which a night's `script.json` gives each attempt of each rank."""

import json
import os
import signal
import time
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor, RayPipelineExecutor, SlurmPipelineExecutor
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

EXECUTORS = {"local": LocalPipelineExecutor, "slurm": SlurmPipelineExecutor, "ray": RayPipelineExecutor}


class Faults(PipelineStep):
    name = "faults"

    def __init__(self, home, stage):
        super().__init__()
        self.home, self.stage = home, stage

    def run(self, data, rank=0, world_size=1):
        record = Path(self.home, "attempts", f"{self.stage}-{rank}")
        with record.open("a+") as file:
            file.write(json.dumps([os.getpid(), time.time(), os.environ.get("SLURMD_NODENAME")]) + "\n")
            file.seek(0)
            attempt = len(file.readlines())
        stage = json.loads(Path(self.home, "script.json").read_text())["stages"][self.stage]
        faults = stage["faults"].get(str(rank), stage["faults"].get("*", []))
        fault = faults if isinstance(faults, str) else [*faults, *[""] * attempt][attempt - 1]
        if "|" in fault:  # one for each node of the job
            fault = fault.split("|")[int(os.environ["DATATROVE_NODE_RANK"])]
        for number, document in enumerate(data):
            # Luck strikes at another document each time.
            if fault and number == (2 if fault == "same-kill" else 1 + attempt % 4):
                self.strike(*fault.split(":"))
            yield document

    def strike(self, fault, amount=0):
        if fault == "bug":
            row = {"diary": "-".join(["local", "value", "canary"])}
            return row["language"]
        if fault == "reset":
            raise ConnectionResetError(104, "Connection reset by peer")
        if fault == "full-disk":
            Path("/dev/full").write_text("words")
        if fault == "throttle":
            raise OSError(16, "Please reduce your request rate.")
        if fault == "unknown":
            raise RuntimeError("the moon is in the wrong phase")
        if fault == "memory":
            bytearray(1 << 46)
        if fault in ("kill", "same-kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "signal":
            os.kill(os.getpid(), int(amount))
        if fault == "exit":
            os._exit(int(amount))
        if fault == "hang":
            time.sleep(3600)
        if fault == "sleep":
            time.sleep(float(amount))
        if fault == "late":
            time.sleep(float(amount))
            Path(self.home, "late-work").touch()
        if fault == "spin":
            end = time.monotonic() + float(amount)
            while time.monotonic() < end:
                pass
        if fault == "eat":
            held = b"x" * (int(amount) << 20)
            time.sleep(4)
            return len(held)
        if fault == "gate":
            while not Path(self.home, "gate").exists():
                time.sleep(0.05)
        if fault == "bad-node" and amount in map(os.environ.get, ("SLURMD_NODENAME", "RANKMEDIC_NODE")):
            raise OSError(116, "Stale file handle")
        return None


def build(home):
    script = json.loads(Path(home, "script.json").read_text())
    root, executor = script["root"], None
    for number, stage in enumerate(script["stages"]):
        steps = [
            JsonlReader(f"{root}/{f'out{number - 1}' if number else 'in'}"),
            Faults(home, number),
            JsonlWriter(f"{root}/out{number}"),
        ]
        kind = EXECUTORS[script["engine"]]
        executor = kind(steps, logging_dir=f"{root}/logs{number}", depends=executor, **stage["options"])
    return executor
