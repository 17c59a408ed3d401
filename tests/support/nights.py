"""A folder that grows, and the nights that take its files."""

import json
import os
import shlex
from collections import Counter

from tests.support.night import finish, rankmedic, start
from tests.support.script import Script

PIPELINE = """
def guard(data, rank, world_size):
    for document in data:
        if (HOME / f"bug-{day}").exists() and rank == 0:
            raise KeyError("language")
        while (HOME / f"hold-{day}").exists():
            (HOME / f"held-{day}").touch()
            time.sleep(0.05)
        yield document

day = sys.argv[1]
stage(JsonlReader(f"{ROOT}/in"), guard, JsonlWriter(f"{ROOT}/out/{day}"), logs=f"logs/{day}", workers=1).run()
"""
SHELL = """
[ -e "bug-$3" ] && [ "$4" = 0 ] && exec no-such-program
while [ -e "hold-$3" ]; do touch "held-$3"; sleep 0.05; done
cp "$1" "$2"
"""


class Nights(Script):
    def __init__(self, home, kind="script", root=None):
        super().__init__(home, root)
        self.kind, self.added = kind, []
        self.write(PIPELINE)

    def arrive(self, *, old=False, name=None):
        name = name or f"in/{len(self.added):03d}.jsonl"
        self.added.append(identity := f"document {len(self.added)}")
        self.fs.pipe_file(self.url(name), json.dumps({"id": identity, "text": "words"}).encode() + b"\n")
        if old:
            os.utime(self.url(name), (0, 1))
        return self

    def begin(self, day, *options):
        shared = ["--json", "--backoff=0", "--scheduled-date", day, "--only-new", self.url("state"), *options]
        if self.kind == "script":
            words = ["run", self.file, *shared, "--", "{scheduled_date}"]
        else:
            folders = ["--inputs", self.url("in/**"), "--output", self.url("out/{scheduled_date}/{name}")]
            command = ["sh", "-c", SHELL, "sh", "{input}", "{output}", "{scheduled_date}", "{rank}"]
            words = ["each", self.url("logs/{scheduled_date}"), *folders, *shared, "--", *command]
        return start(*words, env=self.env, cwd=self.home)

    def night(self, day, *options):
        return finish(self.begin(day, *options))

    def flag(self, name, present=True):
        (self.home / name).touch() if present else (self.home / name).unlink(missing_ok=True)

    def follow(self, alert, which):
        """Run one of the commands that an alert gives."""
        return rankmedic(*shlex.split(alert.split("`")[1 + 2 * which])[1:], env=self.env)

    def wrote_each_once(self):
        return Counter(self.ids()) == Counter(self.added)
