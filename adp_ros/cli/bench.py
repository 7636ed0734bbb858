"""Time our forward pass against stock OFT, side by side, and check that the actions agree."""

import argparse
import gc
from typing import Any

from adp_ros.cli.options import add_settings, count, read_settings
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY

STAGES = ("preprocessing", "vision", "scoring", "llm", "other")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", help="a folder, a Hub name, or `7b` for random weights (default: bundled)")
    parser.add_argument("--views", type=int, choices=(1, 2), help="default: 1")
    parser.add_argument("--runs", type=count, help="of each variant (default: what fits in 15 s, from 3 to 300)")
    parser.add_argument("--all", action="store_true", help="both view counts, and the device's 8-bit modes too")
    add_settings(parser, "keep", "compute", "dtype", "threads")


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = read_settings(options)
    if options.all and options.views:
        raise AdpError("--all times one view and two. Leave out --views.")

    import torch
    from rich.console import Console

    from adp_ros.benchmark import hardware, synthetic
    from adp_ros.benchmark.bench import Bench
    from adp_ros.policy import memory
    from adp_ros.policy.precision import PRECISIONS, available, choose_device, choose_precision

    torch.set_num_threads(settings.threads or torch.get_num_threads())
    device, name = choose_device(settings.compute), settings.checkpoint or str(BUNDLED_POLICY)
    chosen = choose_precision(settings.dtype, device)
    exact = PRECISIONS["bfloat16"] if chosen.lossy else chosen
    precisions = [exact, *(p for p in available(device) if p.lossy and p.dtype == exact.dtype)]
    keep, errors = settings.keep or 0.5, []
    tables: list[dict[str, Any]] = []
    with Console(stderr=True).status("Loading") as status, torch.inference_mode():
        model, text, instruction = synthetic.model_to_time(name, device, exact)
        with memory.explained(model, device):
            bench = Bench(model, text, settings.instruction or instruction, keep, options.runs)
        for precision in precisions if options.all else [chosen]:
            try:
                with memory.explained(model, device):
                    status.update(f"Timing {precision.name}")
                    views = (1, 2) if options.all else (options.views or 1,)
                    tables += bench.tables(precision, settings.compile, views)
            except (AdpError, RuntimeError) as error:  # the tables that are done are still worth having
                if not tables:
                    raise
                errors.append(f"{precision.name} failed: {error}")
            gc.collect()  # compiled layers refer to themselves, and would keep their weights
    errors += [f"{t['views']} view(s) in {t['dtype']} disagree with stock." for t in tables if not t["agrees"]]
    for table in tables:
        if table["fallback"]:
            errors.append(
                f"{table['views']} view(s) in {table['dtype']} were timed on the plain path. {table['fallback']}"
            )
    return {
        "checkpoint": settings.checkpoint or "bundled",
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
    for table in result["tables"]:
        conditions = f"{table['views']} view(s), {table['dtype']}, keep {result['keep']}, {table['runs']} runs"
        lines += ["", f"{conditions}, {table['path']} path"]
        lines.append(_row("ms", "p50", "p99", "prepare", *STAGES[1:], "speed-up", "error", "of floor"))
        for name, stages_ms in table["stages_ms"].items():
            times_ms = [table["median_ms"][name], table["p99_ms"][name], *(stages_ms[stage] for stage in STAGES)]
            cells = [f"{ms:.1f}" for ms in times_ms]
            if name in table["speedup"]:
                cells += [f"{table['speedup'][name]:.2f}x", f"{table['action_error'][name]:.1e}"]
                cells += [f"{table['floor_share'][name]:.0%}"] if "floor_share" in table else []
            lines.append(_row(name, *cells))
        peaks = ", ".join(f"{gb:.1f} GB {place}" for place, gb in table["peak_memory_gb"].items())
        lines += [
            f"Kept tokens shared with stock: {table['shared_tokens']:.0%}. "
            f"Ready in {table['first_calls_s']:.2f} s; for a new instruction, {table['new_instruction_s']:.2f} s.",
            f"Weights: {table['weights_gb']:.2f} GB. Peak, with stock: {peaks}.",
        ]
    return "\n".join(lines + (["", result["error"]] if result["error"] else []))


def _row(name: str, *cells: str) -> str:
    return f"{name:<12}" + "".join(f"{cell:>9}" for cell in cells)
