"""The chain of `docs/each.md`, over five days on which its samples, its reference and its code change."""

import re
import shutil
from collections import Counter

from tests.support.each import Each
from tests.support.night import finish, start
from tests.support.servers import ROOT, until

_NOTE = '#!/bin/sh\necho "$(basename "$0" .sh)" >> ran\n'
_SCRIPTS = {
    "align.sh": 'cat "$1" "$2" "$3" > "$4"',
    "sort.sh": 'sort "$1" > "$2"',
    "count.sh": 'uniq -c "$1" > "$2"\nwhile [ -e pause ] && [ "$(grep -c count ran)" = 2 ]; do sleep 0.1; done',
    "merge.sh": 'out=$1; shift; cat "$@" > "$out"',
}
_RESULTS = ("sam", "bam", "counts", "results")


class Lab:
    def __init__(self, each, resources):
        self.each = each
        chain = re.findall(r"```python\n(.*?)```", (ROOT / "docs/each.md").read_text(), re.DOTALL)[-1]
        self._chain = chain
        each.add("chain.py", self._with(resources)).add("genome.fa", b"genome\n").add("ran", b"")
        for name, text in _SCRIPTS.items():
            self.write_script(name, text)

    def _with(self, resources):
        return re.sub(r"(?m)^JOBS = .*", f"JOBS = {resources!r}", self._chain).encode()

    def write_script(self, name, text):
        self.each.add("new", f"{_NOTE}{text}\n".encode())
        (self.each.home / "new").chmod(0o755)
        (self.each.home / "new").rename(self.each.home / name)

    def list_samples(self, names):
        rows = "".join(f"{name},reads/{name}_R1.fq,reads/{name}_R2.fq\r\n" for name in names)
        self.each.add("samples.csv", f"\ufeffSample Name,Read 1,Read 2\r\n{rows}".encode())
        for file in (f"reads/{name}_R{end}.fq" for name in names for end in "12"):
            if not (self.each.home / file).exists():
                self.each.add(file, f"{file}\n".encode())

    def start(self, *options):
        words = "run", "chain.py:merge", "--no-prefect", "--json", *options
        return start(*words, env=self.each.env, cwd=self.each.home)

    def run(self, *options):
        result = finish(self.start(*options), 380)
        assert result.status == 0, result.err
        return result

    def executed(self):
        names = Counter((self.each.home / "ran").read_text().split())
        self.each.add("ran", b"")
        return [names[name] for name in ("align", "sort", "count", "merge")]

    def equals_a_fresh_run(self):
        fresh = Each(self.each.home.parent / "fresh")
        shutil.rmtree(fresh.home, ignore_errors=True)
        shutil.copytree(self.each.home, fresh.home, ignore=shutil.ignore_patterns("logs", *_RESULTS))
        assert fresh.add("chain.py", self._with({})).other("run", "chain.py:merge", "--no-prefect").status == 0
        return all(fresh.files(folder) == self.each.files(folder) for folder in _RESULTS)


def check_five_days(each, resources):
    lab = Lab(each, resources)
    lab.list_samples("AB")
    assert (lab.run().alerts, lab.executed()) == ({}, [2, 2, 2, 1])

    lab.list_samples("CAB")
    assert (lab.run().alerts, lab.executed(), lab.equals_a_fresh_run()) == ({}, [1, 1, 1, 1], True)

    each.add("reads/A_R1.fq", b"sequenced again\n")
    assert (lab.run().alerts, lab.executed(), lab.equals_a_fresh_run()) == ({}, [1, 1, 1, 1], True)

    lab.list_samples("CA")
    result = lab.run()
    assert (result.alerts, lab.executed()) == ({"input_removed": False}, [0, 0, 0, 0])
    assert each.shell(result.alert_text.split("`")[1]).status == 0
    assert (lab.executed(), lab.equals_a_fresh_run()) == ([0, 0, 0, 1], True)

    each.add("genome.fa", b"a newer genome\n")
    (alert,) = lab.run().json["alerts"]
    assert (alert["kind"], "genome.fa" in alert["text"], lab.executed()) == ("setup_changed", True, [0, 0, 0, 0])
    lab.list_samples("CAD")
    process = each.add("pause") and lab.start("--redo", alert["redo"])
    until(lambda: (each.home / "ran").read_text().count("count") == 2, 300)
    lab.write_script("count.sh", 'wc -c < "$1" > "$2"')
    (each.home / "pause").unlink()
    (alert,) = finish(process, 380).json["alerts"]
    assert (alert["kind"], "count.sh" in alert["text"], lab.executed()) == ("setup_changed", True, [3, 3, 3, 1])
    assert (lab.run("--redo", alert["redo"]).alerts, lab.executed(), lab.equals_a_fresh_run()) == (
        {},
        [0, 0, 2, 1],
        True,
    )
