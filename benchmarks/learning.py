"""History on simulated nights: is it calibrated, does learning pay, and how long does a year take to load?"""

import argparse
import random
import statistics
import tempfile
from dataclasses import dataclass
from functools import cache

from rankmedic.analysis.history.record import History
from rankmedic.journal.files import encode
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.outcomes import Outcomes, Tally, outcomes_of
from rankmedic.model.events import Ended, Judged, Result, Started
from rankmedic.model.layout import OUTCOMES
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Evidence
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.rules.policy import decide
from rankmedic.verdicts.classify.verdict import classify
from rankmedic.verdicts.spec.load import load_spec

CHANCES = {"flaky": 0.8, "stubborn": 0.5, "rare": 0.05, "dead": 0.0, "hopeless": 0.0, "doomed": 0.0}
"""That one retry cures each failure of no known kind."""


@dataclass
class Score:
    recovered: int = 0
    wasted: int = 0
    """Retries that failed."""


@cache
def verdict_of(name):
    return classify(Evidence(f"RuntimeError: a {name} thing happened"), load_spec())


def night(luck, history, score):
    """Through the real policy, ledger and tallies."""
    ledger, completed, policy = Ledger(), set(), Policy()
    for rank, name in enumerate(name for name in CHANCES for _ in range(luck.randint(0, 8))):
        fate, verdict = random.Random(luck.random()), verdict_of(name)
        for number in range(1, 10):
            ledger.apply("run", "one", Started(rank=rank, attempt=number))
            cured, chance = fate.random() < CHANCES[name] and number > 1, fate.random()
            ledger.apply(
                "run", "one", Ended(rank=rank, attempt=number, result=Result.SUCCEEDED if cured else Result.FAILED)
            )
            if cured:
                completed.add(rank)
                break
            score.wasted += number > 1
            decision = decide(verdict, ledger.attempts[rank], policy, None, chance, history)
            ledger.apply("run", "one", Judged(rank=rank, attempt=number, verdict=verdict, decision=decision))
            if not decision.retry:
                break
    score.recovered += len(completed)
    return outcomes_of(ledger, "run", completed)


def compare_policies(seed, nights):
    """The fixed policy and the learning one meet the same failures, with the same luck."""
    scores = Score(), Score()
    for learns, score in enumerate(scores):
        luck, past = random.Random(seed), []
        for _ in range(nights):
            past.append(night(luck, History(past) if learns else None, score))
    return scores


def calibration(kinds, spread):
    """The share of intervals that hold the true chance, and the widest gap between foretold and found, by fifths.

    With `spread`, a kind's chance differs from night to night, as it does when failures share a cause.
    """
    luck, held, fifths = random.Random(0), 0, [[] for _ in range(5)]
    for _ in range(kinds):
        truth, nights = luck.uniform(0.02, 0.98), []
        for _ in range(31):
            chance = luck.betavariate(truth / spread, (1 - truth) / spread) if spread else truth
            tried = luck.randint(1, 20)
            nights.append(
                Tally("K", failed=tried, retried=tried, recovered=sum(luck.random() < chance for _ in range(tried)))
            )
        known = History(Outcomes((tally,)) for tally in nights[:-1]).kinds["K"]
        held += known.low <= truth <= known.high
        foretold = known.recovered / known.retried
        fifths[min(4, int(foretold * 5))].append(nights[-1].recovered / nights[-1].retried - foretold)
    return held / kinds, max(abs(statistics.mean(gaps)) for gaps in fifths)


def main():
    from benchmarks.rig import BUCKET, measure, minio
    from tests.support.night import RANKMEDIC

    argparse.ArgumentParser(description=__doc__).parse_args()
    for spread, words in ((0, "independent ranks"), (1, "nights that differ")):
        print(
            "{}: {:.1%} of intervals hold the truth; foretold and found differ by {:.3f}".format(
                words, *calibration(3000, spread)
            )
        )
    pairs = [compare_policies(seed, 100) for seed in range(20)]
    for place, name in enumerate(("fixed", "learning")):
        print(name, {key: sum(getattr(pair[place], key) for pair in pairs) for key in ("recovered", "wasted")})
    better = sum(new.wasted < old.wasted and new.recovered >= old.recovered for old, new in pairs)
    print(f"learning wastes less and recovers no fewer in {better} of {len(pairs)} seeds")
    data = encode(night(random.Random(0), None, Score()))
    with minio(), tempfile.TemporaryDirectory() as disk:
        for root in (disk, f"s3://{BUCKET}"):
            folder = Folder.open(root)
            files = [
                (f"{day}/{name}", data) for day in range(365) for name in ("executor.json", f"{OUTCOMES}/run.journal")
            ]
            list(concurrently(lambda file, folder=folder: folder.write(*file), files, 8))
            print(f"365 nights in {root.partition(':')[0]}: {measure(*RANKMEDIC, 'history', root).seconds:.1f} s")


if __name__ == "__main__":
    main()
