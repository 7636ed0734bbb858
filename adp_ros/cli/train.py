"""Rebuild the bundled policy from the simulator's scripted expert."""

import argparse
import time
from pathlib import Path
from typing import Any

from adp_ros.cli.options import count
from adp_ros.errors import AdpError
from adp_ros.settings import resolve

MAX_FRAMES = 200_000  # 38 kB each, in memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the checkpoint")
    parser.add_argument("--steps", type=count, default=3000, help="default: %(default)s")
    parser.add_argument("--frames", type=count, help="expert frames to collect (default: 40000, fewer for a short run)")
    parser.add_argument("--seed", default="0", help="default: 0")


def run(options: argparse.Namespace) -> dict[str, Any]:
    out, seed = options.out.expanduser(), resolve({"seed": options.seed})["seed"]
    frames = options.frames or min(16 * options.steps, 40_000)
    if frames > MAX_FRAMES:
        raise AdpError(f"{frames} frames would not fit in memory. Use at most {MAX_FRAMES}.")
    try:
        out.mkdir(parents=True, exist_ok=True)  # now, so that a bad path does not cost a training run
    except OSError as error:
        raise AdpError(f"Cannot make the folder {out} ({error.strerror}). Choose another --out.") from error
    if any(out.iterdir()):
        raise AdpError(f"{out} is not empty, and nothing is overwritten. Choose another --out.")

    from adp_ros.training import demos, export, tiny, trainer

    started_s = time.perf_counter()
    samples = demos.collect(frames, seed)
    stats = trainer.statistics(samples)
    model, loss = trainer.train(samples, stats, options.steps, seed)
    export.write_checkpoint(out, model, tiny.TEXT, {"sim_cube": stats}, tiny.action_space())
    return {"checkpoint": str(out), "steps": options.steps, "l1": loss, "wall_s": time.perf_counter() - started_s}


def describe(result: dict[str, Any]) -> str:
    return (
        f"Trained {result['steps']} steps in {result['wall_s'] / 60:.1f} min, to an L1 loss of {result['l1']:.4f}.\n"
        f"Saved in {result['checkpoint']}. Try it with `adp eval --checkpoint`."
    )
