"""Time our forward pass against stock OFT, side by side, and check that the actions agree."""

import argparse
import gc
from typing import Any

from adp_ros.cli.options import add_settings, count, read_settings
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.plugins import PRUNING_METHODS

STAGE_HEADINGS = {"preprocessing": "prepare", "vision": "vision", "scoring": "scoring", "llm": "llm", "other": "other"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", help="a folder, a Hub name, or `7b` for random weights (default: bundled)")
    parser.add_argument("--views", type=int, choices=(1, 2), help="default: 1")
    parser.add_argument("--runs", type=count, help="of each variant (default: what fits in 15 s, from 3 to 300)")
    parser.add_argument("--all", action="store_true", help="both view counts, and the device's lossy modes too")
    add_settings(parser, "pruning", "keep", "compute", "dtype", "threads")


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = read_settings(options)
    if options.all and options.views:
        raise AdpError("--all times one view and two. Leave out --views.")

    import torch
    from rich.console import Console

    from adp_ros.assembly import pruned_keep
    from adp_ros.benchmark import hardware, synthetic
    from adp_ros.benchmark.bench import Bench
    from adp_ros.policy import memory
    from adp_ros.policy.precision import PRECISIONS, available, choose_device, choose_precision

    torch.set_num_threads(settings.threads or torch.get_num_threads())
    method_class = PRUNING_METHODS.load(settings.pruning)
    keep = pruned_keep(settings, None)
    device = choose_device(settings.compute)
    chosen = choose_precision(settings.dtype, device)
    exact = PRECISIONS["bfloat16"] if chosen.lossy else chosen
    if options.all:
        lossy = [precision for precision in available(device) if precision.lossy and precision.dtype == exact.dtype]
        precisions = [exact, *lossy]
        view_counts = [1, 2]
    else:
        precisions = [chosen]
        view_counts = [options.views or 1]

    tables: list[dict[str, Any]] = []
    errors = []
    with Console(stderr=True).status("Loading") as status, torch.inference_mode():
        model, text, instruction = synthetic.model_to_time(settings.checkpoint or str(BUNDLED_POLICY), device, exact)
        with memory.explained(model, device):
            bench = Bench(model, text, settings.instruction or instruction, method_class, keep, options.runs)
        for precision in precisions:
            status.update(f"Timing {precision.name}")
            try:
                with memory.explained(model, device):
                    tables.extend(bench.tables(precision, settings.compile, view_counts))
            except (AdpError, RuntimeError) as error:  # the tables that are done are still worth having
                if not tables:
                    raise
                errors.append(f"{precision.name} failed: {error}")
            gc.collect()  # compiled layers refer to themselves, and would keep their weights

    for table in tables:
        conditions = f"{table['views']} view(s) in {table['dtype']}"
        if not table["agrees"]:
            errors.append(f"{conditions} disagree with stock.")
        if table["fallback"]:
            errors.append(f"{conditions} were timed on the plain path. {table['fallback']}")
    return {
        "checkpoint": settings.checkpoint or "bundled",
        "pruning": PRUNING_METHODS.identify(settings.pruning),
        "keep": keep,
        "hardware": hardware.describe(device) | bench.ceilings,
        "median_ms": tables[0]["median_ms"],
        "tables": tables,
        "error": "\n".join(errors) or None,
    }


def describe(result: dict[str, Any]) -> str:
    machine = result["hardware"]
    lines = [
        f"{machine['device']}, {machine['threads']} CPU threads, torch {machine['torch']}; "
        f"at best {machine['tflop_s']:.2f} TFLOP/s and {machine['gb_s']:.0f} GB/s"
    ]
    if result["pruning"] != "adp":
        lines.append(f"`pruned` is {result['pruning']}, and `stock_pruned` is ADP.")
    for table in result["tables"]:
        lines.append("")
        lines += describe_table(table, result["keep"])
    if result["error"]:
        lines += ["", result["error"]]
    return "\n".join(lines)


def describe_table(table: dict[str, Any], keep: float) -> list[str]:
    lines = [
        f"{table['views']} view(s), {table['dtype']}, keep {keep}, {table['runs']} runs, {table['path']} path",
        _row("ms", ["p50", "p99", *STAGE_HEADINGS.values(), "speed-up", "error", "of floor"]),
    ]
    for name, stages_ms in table["stages_ms"].items():
        times_ms = [table["median_ms"][name], table["p99_ms"][name]]
        times_ms += [stages_ms[stage] for stage in STAGE_HEADINGS]
        cells = [f"{ms:.1f}" for ms in times_ms]
        if name in table["speedup"]:
            cells.append(f"{table['speedup'][name]:.2f}x")
            error = table["action_error"].get(name)
            cells.append("-" if error is None else f"{error:.1e}")
            if "floor_share" in table:
                cells.append(f"{table['floor_share'][name]:.0%}")
        lines.append(_row(name, cells))
    if "full_adp" in table["median_ms"]:
        store_share = table["median_ms"]["full"] / table["median_ms"]["full_adp"] - 1
        lines.append(f"Filling the store changes a full call's time by {store_share:+.1%}, against `full_adp`.")
    peaks = ", ".join(f"{gb:.1f} GB {place}" for place, gb in table["peak_memory_gb"].items())
    lines.append(
        f"Kept tokens shared with stock: {table['shared_tokens']:.0%}. "
        f"Ready in {table['first_calls_s']:.2f} s; for a new instruction, {table['new_instruction_s']:.2f} s."
    )
    lines.append(f"Weights: {table['weights_gb']:.2f} GB. Peak, with stock: {peaks}.")
    return lines


def _row(name: str, cells: list[str]) -> str:
    return f"{name:<12}" + "".join(f"{cell:>9}" for cell in cells)
