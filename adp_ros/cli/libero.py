"""`adp eval --suite`: success on LIBERO, by OpenVLA-OFT's protocol."""

import argparse
from typing import Any

from adp_ros.settings import Settings

SHOWN_EXCEPTIONS = 5


def run(options: argparse.Namespace, settings: Settings) -> dict[str, Any]:
    from adp_ros.evaluation.libero.suite import run_suite

    return run_suite(options.suite, options.task or "all", settings.episodes, options.out, settings)


def describe(result: dict[str, Any]) -> str:
    low, high = result["success_interval"]
    lines = [
        f"Task {task['task']:<2}    {task['successes']:>2}/{task['episodes']}  {task['instruction']}"
        for task in result["tasks"]
    ]
    lines += [
        f"This run:  {result['success_rate']:.1%} of {result['episodes']} episodes of {result['suite']} "
        f"(95% interval {low:.1%} to {high:.1%}), gate {result['gate']}",
        f"Pruned:    {result['pruned_share']:.0%} of calls, {result['dropped_token_share']:.0%} of visual tokens",
        *(f"Published: {row['success_rate']:.1%} {row['setting']}, by {row['source']}" for row in result["published"]),
    ]
    if result["not_comparable"]:
        lines.append(f"Published figures do not compare: {result['not_comparable']}.")
    if exceptions := result["exceptions"]:
        lines.append(f"{len(exceptions)} episode(s) ended in an exception, and count as failures:")
        lines += [
            f"  task {row['task']}, trial {row['trial']}: {row['error']}" for row in exceptions[:SHOWN_EXCEPTIONS]
        ]
    return "\n".join(lines)
