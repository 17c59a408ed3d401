"""Runs a script of `tests/examples` with plain Python, and under rankmedic while its processes are killed."""

import sys
import time
from contextlib import suppress

import psutil

from tests.support.night import finish, rankmedic, start
from tests.support.oracle import Trial, draw
from tests.support.servers import ROOT


class Example:
    def __init__(self, name, home, *arguments):
        self._script, self._arguments = ROOT / "tests" / "examples" / f"{name}.py", arguments
        self._trial = Trial(draw(1, chain="tokens", reader="jsonl"), home)
        self.env = self._trial.env
        self._options = {"env": self.env, "cwd": home}
        self.output, self.ranks_killed = self._trial.output, 0

    def plain(self):
        result = rankmedic(
            self._script, self._root("plain"), *self._arguments, command=[sys.executable], **self._options
        )
        assert result.status == 0, result.err
        return self.output("plain")

    def words(self, which, *more):
        return ["run", self._script, "--json", "--backoff=0.05", "--", self._root(which), *self._arguments, *more]

    def start(self, words):
        return start(*words, **self._options)

    def supervised(self, which, *, disturbed=False):
        words = self.words(which)
        if disturbed:
            first = self.start(words)
            self._kill_a_rank_of_each_stage(first, until_stage=2)
            first.kill()
            finish(first)
        process = self.start(words)
        if disturbed:
            self._kill_a_rank_of_each_stage(process)
        return finish(process)

    def verify(self, which):
        return rankmedic("verify", f"{self._trial.root}/{which}/logs", "--json")

    def _root(self, which):
        self._trial.prepare(which)
        return f"{self._trial.root}/{which}"

    def _kill_a_rank_of_each_stage(self, process, until_stage=None):
        """A rank is known by its log, which is open in its process."""
        struck = set()
        while process.poll() is None:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    logs = (file.path for file in child.open_files() if "/logs/task_" in file.path)
                    if (stage := next(logs, "").rpartition("/logs/task_")[0]) and stage not in struck:
                        struck.add(stage)
                        if len(struck) == until_stage:
                            return
                        child.kill()
                        self.ranks_killed += 1
            time.sleep(0.01)
