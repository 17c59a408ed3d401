"""A whole night under `--only-new` after a thousand earlier ones, beside the same night after one."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import measure
from rankmedic.journal.claims import Claims
from rankmedic.journal.nights import Act, ClaimedInput, Entry
from rankmedic.storage.folder import Folder
from tests.support.servers import seal_environment

ROUNDS, NEW_FILES = 5, 20


def fill(home, nights, files):
    """The earlier nights' files have been archived, so that both peers list the same input."""
    claims = Claims(Folder.open(f"{home}/state"))
    for night in range(nights):
        own = {f"{night:04d}/part-{n:05d}.jsonl.gz": f"{n}:{n * 7919:032x}" for n in range(files)}
        taken = (ClaimedInput("pin", f"{home}/raw", files),)
        claim = Entry(act=Act.CLAIM, night=str(night), date="2026-01-01", home=f"{home}/logs/old{night}", inputs=taken)
        assert claims.append(claim, [own])
        assert claims.append(Entry(act=Act.FINISH, night=str(night), views={}, verified=True))


def night(home, number):
    (folder := Path(home, "raw", f"new{number}")).mkdir(parents=True)
    for file in range(NEW_FILES):
        (folder / str(file)).write_text("words")
    folders = [f"--only-new={home}/state", f"--inputs={home}/raw/**", f"--output={home}/out/{number}/{{name}}"]
    words = ["each", f"{home}/logs/{number}", *folders, "--", "cp", "{input}", "{output}"]
    return measure(sys.executable, "-m", "rankmedic", *words)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--files", type=int, default=1000, help="of each earlier night")
    options = parser.parse_args()
    seal_environment()
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        fill(few, 1, options.files)
        fill(many, options.nights, options.files)
        rounds = [(night(few, number), night(many, number)) for number in range(ROUNDS)]
    one, all_nights = (statistics.median(run.seconds for run in own) for own in zip(*rounds, strict=True))
    memory = [f"{run.megabytes:.0f} MB" for run in rounds[-1]]
    print(f"after 1 night: {one:.2f} s, {memory[0]}; after {options.nights:,}: {all_nights:.2f} s, {memory[1]}")
    print(f"{all_nights / one:.2f} times")


if __name__ == "__main__":
    main()
