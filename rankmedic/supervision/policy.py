"""Budgets, waits and limits, and the decision that they give on a failed attempt. Pure."""

from collections.abc import Mapping, Sequence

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


def make_policy(base: Policy, changes: Mapping[str, object]) -> Policy:
    """A change of None leaves the base's value."""
    try:
        return Policy.model_validate(base.model_dump() | {k: v for k, v in changes.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise RankmedicError(f"{str(first['loc'][0]).replace('_', '-')}: {first['msg']}") from None


def decide(
    verdict: Verdict,
    attempts: Sequence[Attempt],
    policy: Policy,
    remedies: Mapping[bool, Resources | str],
    chance: float,
    history: EarlierNights | None = None,
) -> Decision:
    """Decide on the last of a rank's attempts in this run.

    `remedies` is what the engine can give the rank, by whether this is its last try.
    `chance`, from 0 to 1, spreads the waits. `history` is given where the policy may learn from it.
    """
    earlier = failures(attempts[:-1])
    resources = attempts[-1].started.resources
    unknown = verdict.reaction is Reaction.RETRY_TO_MAX
    budget = min(policy.max_unknown_retries, policy.max_retries) if unknown else policy.max_retries
    # A budget that the user chose is a rule of theirs.
    may_learn = unknown and policy.max_unknown_retries == Policy().max_unknown_retries
    learned = history.budget_for(verdict, budget, policy.max_retries, chance) if history and may_learn else None
    budget, why = (learned.budget, f" {learned.why}") if learned else (budget, "")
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
        more = remedies[spent + 1 == budget]
        if isinstance(more, str):
            return Decision(False, more)
        resources = more

    wait = min(policy.backoff * 2 ** len(earlier), max(policy.max_backoff, policy.backoff) / (1 + JITTER))
    wait = round(max(wait, policy.backoff) * (1 + JITTER * chance), 3)
    given = f", with {describe_resources(resources)}" if verdict.needs else ""
    return Decision(True, f"Retry {spent + 1} of {budget} in {duration(wait)}{given}.{why}", wait, resources)


def at_same_point(one: Progress | None, other: Progress | None) -> bool:
    """Within a hundredth of the documents, since memory does not run out at the very same one each time."""
    if one is None or other is None:
        return False
    if one.suspects and other.suspects and one.suspects[0].overlaps(other.suspects[0]):
        return True
    if not one.documents:  # with no documents to go by, there is only how large it had grown
        smaller, larger = sorted((one.peak_memory, other.peak_memory))
        return one.input_file == other.input_file and smaller >= max(_LARGE_PROCESS, 0.8 * larger)
    return one.input_file == other.input_file and abs(one.documents - other.documents) <= one.documents // 100
