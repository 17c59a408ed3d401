"""Budgets, waits and limits, and the decision that they give on a failed attempt. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from rankmedic.errors import RankmedicError
from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decision, Resources
from rankmedic.model.kinds import ExitType, Reaction
from rankmedic.model.messages import Progress
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Verdict
from rankmedic.supervision.settings import EarlierNights
from rankmedic.text.words import count, describe_resources, duration

JITTER = 0.25
_LARGE_PROCESS = 1 << 30


@dataclass(frozen=True, slots=True)
class Remedies:
    """What the engine can give a rank that lacked something. A text says why it can give nothing."""

    usual: Resources | str
    on_last_try: Resources | str


def make_policy(base: Policy, changes: Mapping[str, object]) -> Policy:
    """Return the base policy with these changes. A change that is None keeps the base's value."""
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return Policy.model_validate(base.model_dump() | given)
    except ValidationError as error:
        first = error.errors()[0]
        raise RankmedicError(f"{str(first['loc'][0]).replace('_', '-')}: {first['msg']}") from None


def decide(
    verdict: Verdict,
    attempts: Sequence[Attempt],
    policy: Policy,
    remedies: Remedies | None,
    chance: float,
    history: EarlierNights | None = None,
) -> Decision:
    """Decide on the last of a rank's attempts in this run.

    `remedies` must be given if the verdict says that the rank lacked something.
    `chance`, from 0 to 1, spreads the waits. `history` is given where the policy may learn from it.
    """
    earlier = failures(attempts[:-1])
    resources = attempts[-1].started.resources
    unknown = verdict.reaction is Reaction.RETRY_TO_MAX
    budget = min(policy.max_unknown_retries, policy.max_retries) if unknown else policy.max_retries
    # The history never overrides a budget that the user chose.
    may_learn = unknown and policy.max_unknown_retries == Policy().max_unknown_retries
    learned = history.budget_for(verdict, budget, policy.max_retries, chance) if history and may_learn else None
    why = ""
    if learned:
        budget = learned.budget
        why = f" {learned.why}"
    # Failures of unknown cause have a budget of their own, and all others share one.
    spent = sum((judged.verdict.reaction is Reaction.RETRY_TO_MAX) == unknown for judged in earlier)

    if verdict.type is ExitType.USER_STOP and verdict.reaction is Reaction.NEVER_RETRY:
        return Decision(False, "Not retried, since a person stopped it.")
    if verdict.reaction is Reaction.NEVER_RETRY and not verdict.needs:
        return Decision(False, "Not retried, since it would fail in the same way.")
    if learned and not budget:
        return Decision(False, f"Not retried.{why}")
    if spent >= budget:
        kind = " for failures of unknown cause" if unknown else ""
        return Decision(False, f"Its budget of {count(budget, 'retry', 'retries')}{kind} is used up.{why}")
    if verdict.needs:
        assert remedies
        remedy = remedies.on_last_try if spent + 1 == budget else remedies.usual
        if isinstance(remedy, str):
            return Decision(False, remedy)
        resources = remedy

    wait = min(policy.backoff * 2 ** len(earlier), max(policy.max_backoff, policy.backoff) / (1 + JITTER))
    wait = round(max(wait, policy.backoff) * (1 + JITTER * chance), 3)
    given = f", with {describe_resources(resources)}" if verdict.needs else ""
    return Decision(True, f"Retry {spent + 1} of {budget} in {duration(wait)}{given}.{why}", wait, resources)


def at_same_point(one: Progress | None, other: Progress | None) -> bool:
    """Say whether two attempts got equally far.

    Their counts of documents may differ by a hundredth, since memory does not run out at the very same one each time.
    """
    if one is None or other is None:
        return False
    if one.suspects and other.suspects and one.suspects[0].overlaps(other.suspects[0]):
        return True
    if not one.documents:  # with no documents to go by, there is only how large it had grown
        smaller, larger = sorted((one.peak_memory, other.peak_memory))
        return one.input_file == other.input_file and smaller >= max(_LARGE_PROCESS, 0.8 * larger)
    return one.input_file == other.input_file and abs(one.documents - other.documents) <= one.documents // 100
