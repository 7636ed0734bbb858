"""What `adp eval --suite` prints."""

from typing import Any

SHOWN_EXCEPTIONS = 5


def describe(result: dict[str, Any]) -> str:
    lines = []
    for task in result["tasks"]:
        lines.append(f"Task {task['task']:<2}    {task['successes']:>2}/{task['episodes']}  {task['instruction']}")
    low, high = result["success_interval"]
    lines.append(
        f"This run:  {result['success_rate']:.1%} of {result['episodes']} episodes of {result['suite']} "
        f"(95% interval {low:.1%} to {high:.1%}), gate {result['code']['gate']}, pruning {result['code']['pruning']}"
    )
    lines.append(
        f"Pruned:    {result['pruned_share']:.0%} of calls, {result['dropped_token_share']:.0%} of visual tokens"
    )
    for row in result["published"]:
        lines.append(f"Published: {row['success_rate']:.1%} {row['setting']}, by {row['source']}")
    if result["not_comparable"]:
        lines.append(f"Published figures do not compare: {result['not_comparable']}.")
    if result["exceptions"]:
        lines.append(f"{len(result['exceptions'])} episode(s) ended in an exception, and count as failures:")
    for row in result["exceptions"][:SHOWN_EXCEPTIONS]:
        lines.append(f"  task {row['task']}, trial {row['trial']}: {row['error']}")
    return "\n".join(lines)
