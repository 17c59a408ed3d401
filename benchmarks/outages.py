"""Nights with an outage, on a simulated clock: how many ranks recover, and how many attempts does that waste?"""

import argparse
import json
import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

from rankmedic.model.verdict import Evidence
from rankmedic.supervision.machine import deciding
from rankmedic.verdicts.classify.verdict import classify
from tests.support.world import SPEC, VERDICTS, World

DATA = Path(__file__).parent.parent / "tests" / "data"
UNKNOWN_SHARE = 0.3
"""Of the outages. The rules have been fitted to the stored logs, so they know more of them than of real ones."""


def verdicts(label):
    found = []
    for folder in ("library-logs", "tool-logs", "other-tool-logs"):
        for each in map(json.loads, (DATA / folder / "labels.jsonl").open()):
            if each["verdict"] == label:
                log = (DATA / folder / each["file"]).read_text(errors="replace")
                found.append(classify(Evidence(log, each.get("exit_code", 1)), SPEC))
    return found


def night(seed, policy, transient, permanent):
    """Return the ranks that could recover, those that did, and the attempts wasted."""
    luck = random.Random(seed)
    size, workers, minutes = luck.choice([50, 200]), luck.choice([4, 16, 50]), luck.uniform(1, 30)
    seconds = [600 * luck.lognormvariate(0, 0.5) for _ in range(size)]
    hopeless = {rank: luck.choice(permanent) for rank in range(size) if luck.random() < 0.02}
    begin = 1000 + luck.uniform(0.1, 1) * sum(seconds) / workers
    cause = VERDICTS["odd"] if luck.random() < UNKNOWN_SHARE else luck.choice(transient)
    met = set()

    def seen(verdict):
        return replace(VERDICTS["reset"], signature=verdict.signature) if policy == "blind" else verdict

    def fate(rank, now):
        if rank in hopeless:
            return 30, seen(hopeless[rank])
        if now < begin + 60 * minutes and now + seconds[rank] > begin:
            met.add(rank)
            return max(begin - now, 0) + 10, seen(cause), now < begin
        return seconds[rank], "success"

    world = World([size], workers=workers, backoff=30, outage_patience=3600 * (policy == "rankmedic"))
    by_log_alone = mock.patch.object(deciding, "_is_unknown_with_default_budget", return_value=False)
    with nullcontext() if policy == "rankmedic" else by_log_alone:
        stage = world.play(fate)
    # No policy can spare a rank that the outage strikes at work, or the first attempt of a hopeless one.
    struck = sum(own[0].started.at < begin for rank in met if (own := stage.ledger.attempts[rank]))
    wasted = len(world.started) - len(stage.completed) - struck - len(hopeless)
    return Counter(
        could=size - len(hopeless),
        did=len(stage.completed),
        wasted=wasted,
        whole=len(stage.completed) == size - len(hopeless),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=200)
    nights, transient, permanent = parser.parse_args().nights, verdicts("transient"), verdicts("permanent")
    print("| Policy | Ranks complete, of those that could be | Nights with all of them | Attempts wasted |")
    for policy in ("rankmedic", "blind"):
        total = sum((night(seed, policy, transient, permanent) for seed in range(nights)), Counter())
        print(
            f"| {policy} | {total['did'] / total['could']:.2%} | {total['whole']} of {nights} | {total['wasted']:,} |"
        )


if __name__ == "__main__":
    main()
