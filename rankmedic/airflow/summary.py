"""From the command's JSON report to what Airflow is told. Pure."""

import json
from contextlib import suppress
from typing import Any

from rankmedic.text.ranges import format_ranks

MAX_CAUSES = 50
_OF_ALERT = ("kind", "certain", "logging_dir", "text")


def summary_of(report: dict[str, Any]) -> dict[str, Any]:
    """Small enough for XCom, whatever the number of ranks."""
    stages = report["stages"]
    causes = [
        {
            **{key: group[key] for key in ("code", "phrase", "reaction", "needs", "line", "solution")},
            "logging_dir": stage["logging_dir"],
            "count": len(group["ranks"]),
            "ranks": format_ranks(group.get("task_ids") or group["ranks"], 100),
        }
        for stage in stages
        for group in stage["groups"]
    ]
    return {
        **{key: report[key] for key in ("name", "outcome", "page")},
        "completed": sum(stage["completed"] for stage in stages),
        "world_size": sum(stage["world_size"] for stage in stages),
        "recovered": sum(len(stage["recovered"]) for stage in stages),
        "causes": sorted(causes, key=lambda cause: -cause["count"])[:MAX_CAUSES],
        "alerts": [{key: alert[key] for key in _OF_ALERT} for alert in report.get("alerts", ())[:MAX_CAUSES]],
        "script_error": report.get("script_error"),
        "verified": all(stage.get("verified") for stage in stages),
        "manifest": stages[-1].get("manifest") if stages else None,
        "documents": [stage.get("documents") for stage in stages],
        "warnings": [*report["warnings"], *(text for stage in stages for text in stage["warnings"])][:MAX_CAUSES],
    }


def is_permanent(report: dict[str, Any]) -> bool:
    """Say whether running again, with nothing changed, would complete no further rank."""
    groups = [group for stage in report["stages"] for group in stage["groups"]]
    has_cause = bool(groups or report.get("alerts")) and not report.get("script_error")
    return report["outcome"] == "incomplete" and has_cause and all(g["reaction"] == "NEVER_RETRY" for g in groups)


def may_have_left_jobs(printed: str) -> bool:
    """Say whether the command that printed this may have ended before a scheduler's jobs did."""
    with suppress(ValueError):
        return any(stage["left_with_scheduler"] for stage in json.loads(printed)["stages"])
    return True
