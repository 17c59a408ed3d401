"""Drawn scripts with steps of the user's own, run with faults, against the same scripts undisturbed and rerun."""

import argparse
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.servers import seal_environment
from tests.support.strangers import Draw, try_draw


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=220)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--advised", action="store_true", help="add --output-dir where the report asks for it")
    parser.add_argument("options", nargs="*", help="for `rankmedic run`, after --")
    given = parser.parse_args()
    seal_environment()

    def one(seed):
        with tempfile.TemporaryDirectory() as home:
            draw = Draw.of(seed)
            return seed, draw, try_draw(draw, Path(home), *given.options, *draw.advised_options * given.advised)

    tally = Counter()
    with ThreadPoolExecutor(2) as pool:
        for seed, draw, result in pool.map(one, range(given.first, given.first + given.draws)):
            faults = {
                "wrong and verified": not result.is_right and result.is_verified,
                "wrong without an alert": not (result.is_right or result.alerts),
                "worse than a plain rerun": result.is_worse_than_a_rerun,
                "right with an alert": result.is_right and bool(result.alerts),
            }
            tally.update({"right" if result.is_right else "wrong": 1, **{name: int(n) for name, n in faults.items()}})
            if any(faults.values()):
                print(seed, [name for name in faults if faults[name]], draw, result.alerts, flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main()
