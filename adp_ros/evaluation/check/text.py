"""A check's result as rows of text, for the terminal and the page alike."""

from pathlib import Path
from typing import Any

from adp_ros.display.tables import Table, as_text

MAX_TASK_ROWS = 20
MAX_INSTRUCTION_CHARACTERS = 40
ROLES = {
    "trained": "trained on",
    "held_out": "held out",
    "unseen": "unseen",
    "unknown": "maybe trained on",
    "recorded": "recorded run",
}


def describe_quality(result: dict[str, Any]) -> str:
    return "\n\n".join([as_text(task_table(result)), "\n".join(result["findings"])])


def task_table(result: dict[str, Any]) -> Table:
    """In brackets is what a constant answer gets."""
    table = [["Task", "episodes", "", "error, mm/s (constant)", "gripper mistakes (constant)"]]
    for task in result["tasks"][:MAX_TASK_ROWS]:
        instruction = task["instruction"]
        if len(instruction) > MAX_INSTRUCTION_CHARACTERS:
            instruction = instruction[: MAX_INSTRUCTION_CHARACTERS - 3] + "..."
        error = f"{task['error_mm_s']:.1f} ({task['constant_error_mm_s']:.1f})"
        mistakes = f"{task['gripper_mistakes']:.1%} ({task['constant_gripper_mistakes']:.1%})"
        table.append([instruction, str(task["episodes"]), ROLES[task["role"]], error, mistakes])
    if len(result["tasks"]) > MAX_TASK_ROWS:
        table.append([f"and {len(result['tasks']) - MAX_TASK_ROWS} more, which --json lists", "", "", "", ""])
    return table


def speed_table(result: dict[str, Any]) -> Table:
    table = [["Method", "keep", "dtype", "pruned", "coarse", "fine", "mm/s", "call, ms", "mean, ms", "speed-up", ""]]
    for row in result["rows"]:
        cells = [method_name(row), f"{row['keep']:g}", row["dtype"], f"{row['pruned_share']:.0%}"]
        for deviation in (row["coarse_deviation"], row["fine_deviation"]):
            cells.append("-" if deviation is None else f"{deviation:.4f}")
        cells += [f"{row['deviation_mm_s']:.1f}", f"{row['median_ms']:.2f}", f"{row['mean_ms']:.2f}"]
        verdict = "safe" if row["safe"] else "too far"
        table.append([*cells, f"{row['speed_up']:.2f}x", "CHOSEN" if row == result["chosen"] else verdict])
    return table


def speed_legend(result: dict[str, Any]) -> str:
    legend = (
        f"Over {result['calls']} calls, `coarse` and `fine` are the L1 from the first row's actions in each kind of "
        "motion."
    )
    if result["deviation_limit"]:
        legend += f" A row is safe if both are at most {result['deviation_limit']:.4f}."
    return legend


def method_name(row: dict[str, Any]) -> str:
    return "unpruned" if row["gate"] == "off" else Path(row["pruning"]).name
