"""How long `--only-new` takes to choose tonight's files, when very many are claimed already."""

import argparse
import sys
import tempfile

from benchmarks.rig import measure
from rankmedic.journal.claims import Act, ClaimedInput, Claims, Entry
from rankmedic.storage.folder import Folder

URL, NIGHTS, NEW = "s3://bucket/raw", 365, 3000
CHOOSE = """
import sys, time
from benchmarks.claims import URL, Claims, Folder, files
listing = files(0, int(sys.argv[2]))
began = time.monotonic()
(claims := Claims(Folder.open(sys.argv[1]))).refresh()
held, _ = claims.holders(URL, listing)
print(sum(night is None for night in held.values()), time.monotonic() - began)
"""


def files(first, end):
    return {f"{n // 1000:04d}/part-{n:07d}.jsonl.gz": f"{n}:{n * 7919:032x}" for n in range(first, end)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000)
    total = parser.parse_args().files
    with tempfile.TemporaryDirectory() as state:
        claims = Claims(Folder.open(state))
        for night in range(NIGHTS):
            own = files(total * night // NIGHTS, total * (night + 1) // NIGHTS)
            entry = Entry(act=Act.CLAIM, night=str(night), inputs=(ClaimedInput("pin", URL, len(own)),))
            assert claims.append(entry, [own])
        run = measure(sys.executable, "-c", CHOOSE, state, total + NEW)
    new, seconds = run.out.split()
    assert int(new) == NEW
    print(f"{float(seconds):.1f} s beyond the listing, and {run.megabytes:.0f} MB with it")


if __name__ == "__main__":
    main()
