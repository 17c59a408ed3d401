"""Nights that deduplicate against each other, a user who goes back to them, and a model of the right dataset."""

import gzip
import json
import random
import re
import shlex
from collections import Counter
from pathlib import Path

from fsspec.core import url_to_fs

from rankmedic.journal.claims import Claims
from rankmedic.journal.nights import Act
from rankmedic.storage.folder import Folder
from tests.support.player import KILLED

PIPELINE = Path(__file__).parents[1] / "examples" / "nightly_dedup.py"
STAGES = 4
TEXTS = [first + second for first in ("ba", "ko", "mi", "su") for second in ("len", "rot", "dag", "fip", "nuz")]
_MOST_ACTIONS = 50


class Dataset:
    """The folders of the example pipeline, and the commands that work on them."""

    def __init__(self, home, run, root=None, *, kind="exact", shape=""):
        self.home, self.run, self.root, self.kind, self.shape = home, run, root or str(home / "store"), kind, shape
        options = {"use_listings_cache": False} if root else {"auto_mkdir": True}
        self.fs = url_to_fs(self.root, skip_instance_cache=True, **options)[0]
        self.state, self.versions, self.story = f"{self.root}/state", Counter(), []
        self.fs.makedirs(f"{self.root}/index", exist_ok=True) if root is None else None

    def write(self, name, *texts):
        self.versions[name] += 1
        self.story.append(f"write {name} {texts}")
        rows = ({"id": f"{name}/{self.versions[name]}/{n}", "text": text} for n, text in enumerate(texts))
        self.fs.pipe_file(f"{self.root}/raw/{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
        return self

    def words(self, day, *options):
        shared = ["--no-prefect", "--backoff=0", "--only-new", self.state, "--scheduled-date", date(day)]
        return ["run", PIPELINE, *shared, *options, "--", self.root, "{scheduled_date}", self.kind, self.shape]

    def command(self, *words, **halting):
        self.story.append(f"{shlex.join(map(str, words))} {halting.get('halt_at', '')}")
        result = self.run(*words, cwd=self.home, **halting)
        told = result.err if result.status == 2 else result.out
        self.story += [f"  -> {result.status}", *(f"     {line}" for line in told.splitlines())]
        return result

    def night(self, day, *options, **halting):
        return self.command(*self.words(day, *options), **halting)

    def failing(self, day, stage, *options):
        (bug := self.home / f"bug-{date(day)}-{stage}").touch()
        try:
            return self.night(day, *options)
        finally:
            bug.unlink()

    def release(self, day, *options, **halting):
        return self.command("release", self.state, f"{self.root}/logs/{date(day)}/1", *options, **halting)

    def follow(self, result):
        """Run the command that ends a report."""
        last = result.out.splitlines()[-1]
        assert last.startswith("To resume: rankmedic "), result.out
        return self.command(*shlex.split(last)[3:])

    def nights(self):
        return Claims(Folder.open(self.state)).nights

    def documents(self, *paths):
        lines = (line for path in paths for line in gzip.decompress(self.fs.cat_file(path)).splitlines())
        return [(row["id"], row["text"]) for row in map(json.loads, lines)]

    def in_folder(self, folder):
        return self.documents(*self.fs.find(f"{self.root}/{folder}"))

    def published(self):
        """Return the exit status of `manifest`, and the documents of each night that it lists."""
        result, nights = self.run("manifest", self.state, "--json", cwd=self.home), {}
        assert result.status in (0, 1), result.err
        for file in result.json:
            nights.setdefault(file["night"], []).extend(self.documents(file["url"]))
        return result.status, nights

    def texts(self):
        status, nights = self.published()
        assert status == 0
        return {int(night[-2:]): sorted(text for _, text in own) for night, own in nights.items()}


def date(day):
    return day if isinstance(day, str) else f"2026-01-{day:02d}"


def file_of(identity):
    return identity.partition("/")[0]


class Weeks(Dataset):
    """Draws what happens and what the user does, and checks the dataset after each command that exits 0."""

    def __init__(self, home, run, seed, root=None, **options):
        self.luck = luck = random.Random(seed)
        shape = ",".join(each for each in ("chain", "reread", "folders") if luck.random() < 0.5)
        super().__init__(home, run, root, **{"kind": luck.choice(("exact", "minhash")), "shape": shape} | options)
        self.day, self.order, self.read, self.dropped, self.archived, self.checks = 0, [], {}, set(), {}, 0
        self.can_halt, self.busy = True, set()

    def play(self, steps):
        moves = [self.tonight] * 4 + [self.redo] * 3 + [self.finish_late] * 2
        moves += [self.abandon, self.change_file, self.change_file, self.archive_file]
        try:
            self.tonight()
            for _ in range(steps):
                self.luck.choice(moves)()
            self.settle()
        except AssertionError as error:
            error.add_note("\n".join([f"{self.kind} {self.shape}", *self.story]).replace(self.root, ""))
            raise

    def tonight(self):
        self.day += 1
        for _ in range(self.luck.choice((0, 1, 2, 2, 3)) or self.day == 1):
            self.write(f"f{len(self.versions):02d}", *self.luck.choices(TEXTS, k=3))
        self.troubled(date(self.day))

    def redo(self):
        if days := self.days(Act.FINISH):
            day, stage = self.luck.choice(days), self.luck.randint(1, STAGES)
            files = sorted({file_of(identity) for identity, _ in self.read.get(day, ())})
            drops = [["--redo=all", f"--drop-input={name}.jsonl"] for name in files[self.kind != "minhash" :]][-1:]
            self.troubled(day, *self.luck.choice([["--redo=all"], ["--redo=all"], [f"--redo={stage}:0"], *drops]))

    def finish_late(self):
        if days := self.days(Act.CLAIM):
            self.troubled(self.luck.choice(days))

    def abandon(self):
        if days := self.days(Act.CLAIM):
            day = self.luck.choice(days)
            if self.can_halt and self.luck.random() < 0.3:
                self.release(day, "--all", halt_at=self.luck.randrange(12))
            result = self.release(day)
            self.after(self.release(day, "--all") if "add --all" in result.err else result)

    def change_file(self):
        if names := sorted(self.versions.keys() - self.archived.keys() - self.dropped):
            self.write(self.luck.choice(names), *self.luck.choices(TEXTS, k=3))

    def archive_file(self):
        if names := sorted(self.versions.keys() - self.archived.keys() - self.dropped):
            path = f"{self.root}/raw/{(name := self.luck.choice(names))}.jsonl"
            self.story.append(f"archive {name}")
            self.archived[name] = self.fs.cat_file(path)
            self.fs.rm_file(path)

    def restore_files(self):
        for name in sorted(self.archived.keys() - self.dropped):
            self.story.append(f"restore {name}")
            self.fs.pipe_file(f"{self.root}/raw/{name}.jsonl", self.archived.pop(name))

    def days(self, state):
        nights = self.nights().by_id.values()
        return sorted({each.latest.date for each in nights if each.state is state and each.files} - self.busy)

    def troubled(self, day, *options):
        trouble = self.luck.choice(("none", "none", "bug", *("kill", "overlap") * (self.can_halt and not self.busy)))
        halt_at = self.luck.randrange(_MOST_ACTIONS)
        if trouble == "bug":
            result = self.failing(day, self.luck.randint(1, STAGES), *options)
        elif trouble == "kill":
            result = self.night(day, *options, halt_at=halt_at)
        elif trouble == "overlap":
            self.busy = {day}
            result = self.night(day, *options, halt_at=halt_at, meanwhile=self.luck.choice((self.tonight, self.redo)))
            self.busy = set()
        else:
            result = self.night(day, *options)
        if result.status == 2 and (advice := re.search(r"or add `(.*?)`", result.err)):
            result = self.either_way_on(day, options, shlex.split(advice[1]))
        if self.luck.random() < 0.1 and not self.busy and self.fs.exists(logs := f"{self.root}/logs/{day}"):
            self.after(result, follows=False)
            self.story.append(f"remove {logs}")
            self.fs.rm(logs, recursive=True)
        else:
            self.after(result)

    def either_way_on(self, day, options, advised):
        if self.luck.random() < 0.5 or self.kind != "minhash":  # only MinHash can do with no input at all
            self.restore_files()
            return self.night(day, *options)
        return self.night(day, *options, *advised)

    def after(self, result, *, follows=True):
        assert result.status in (0, 1, KILLED) or self.busy, result.err
        assert "internal error" not in result.err
        self.observe()
        if result.status == 1 and follows and "To resume" in result.out and not self.busy and self.luck.random() < 0.6:
            result = self.follow(result)
            self.observe()
        if result.status == 0:
            self.check()

    def observe(self):
        """Note what each finished night has read, as the first stage's own copy of its input shows."""
        nights = self.nights()
        order = [night.latest.date for night in nights.in_order()]
        assert order[: len(self.order)] == self.order, "a night lost its place"
        self.order = order
        for night in nights.by_id.values():
            if not night.is_open and night.files:
                self.read[night.latest.date] = self.in_folder(f"work/{night.latest.date}/docs")
            elif night.state is Act.RELEASE:
                self.read.pop(night.latest.date, None)
            self.dropped |= {Path(url).stem for url in night.dropped.values()}

    def check(self):
        status, published = self.published()
        nights = self.nights().by_id.values()
        unfinished = {each.latest.date for each in nights if each.is_open}
        assert status == 0 or unfinished & set(self.order), "a finished night is missing from the manifest"
        assert list(published) == [day for day in self.order if day in published]
        seen, holders = set(), Counter()
        for day in (day for day in self.order if day in self.read):
            texts, own = {text for _, text in self.read[day]}, published.pop(day, [])
            if day not in unfinished:
                assert sorted(text for _, text in own) == sorted(texts - seen), day
                assert set(own) <= set(self.read[day]), day
                assert sorted(own) == sorted(self.in_folder(f"out/{day}")), f"{day} has files outside the manifest"
                holders.update({file_of(identity) for identity, _ in self.read[day]})
            seen |= texts
        assert not published, "the manifest lists a night that is not finished"
        assert set(holders.values()) <= {1}, "two nights took one file"
        for night in (each for each in nights if each.state is Act.RELEASE):
            assert not self.in_folder(f"out/{night.latest.date}"), "a released night left output"
        self.checks += 1
        return holders.keys()

    def settle(self):
        """Follow the advice until every night is finished. Then each file is in the dataset, unless it was dropped."""
        self.restore_files()
        for _ in range(len(self.nights().by_id) + 3):
            days = self.days(Act.CLAIM)
            self.day += not days
            result = self.night(days[0] if days else self.day)
            for _ in range(3):
                if advice := result.status == 2 and re.search(r"or add `(.*?)`", result.err):
                    result = self.night(days[0], *shlex.split(advice[1]))
                elif result.status:
                    result = self.follow(result)
            assert result.status == 0, "three rounds of advice did not bring the night up to date"
            self.observe()
            if not days:
                break
        assert not self.days(Act.CLAIM)
        assert sorted(self.check()) == sorted(self.versions.keys() - self.dropped), (
            "files are lost, or were not dropped"
        )
