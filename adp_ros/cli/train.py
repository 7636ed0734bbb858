"""Fine-tune a policy on recorded episodes, or rebuild the bundled one from the simulator's scripted expert."""

import argparse
import dataclasses
import gc
import math
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adp_ros.cli.options import add_data_layout, count, path_option
from adp_ros.errors import AdpError
from adp_ros.evaluation.check.text import describe_quality
from adp_ros.settings import resolve
from adp_ros.training.options import TrainingOptions
from adp_ros.training.tiny import TINY

if TYPE_CHECKING:
    from adp_ros.training.run import FinishedRun

CHECK_PLOT = "check.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "datasets",
        nargs="*",
        type=path_option,
        metavar="DIR",
        help="one data set or several: our episodes, or LeRobot's as a folder or a Hub name",
    )
    add("--base", help="`tiny`, a checkpoint to go on from, or openvla/openvla-7b (the default with a DIR)")
    add("--stats-key", help="for a --base with the statistics of several data sets: the one to go on from")
    add("--out", type=path_option, required=True, help="a new folder for the checkpoint, or that of a run to resume")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--steps",
        type=count,
        help="default: 3000 for `tiny`, 1000 to go on from it; without a DIR, 12000 on a CPU",
    )
    length.add_argument("--hours", type=_positive, help="train for this long (default: 10, but for `tiny`)")
    add("--batch", type=count, help="samples in a step (default: 8 for each GPU; 32 for `tiny`)")
    add("--micro-batch", type=count, help="samples in memory at once (default: 8, or 4 with two views; all for `tiny`)")
    add("--snapshots", type=_count_or_zero, help="checkpoints on the way (default: 3; none for `tiny`)")
    add("--frames", type=count, help="without a DIR: expert frames to collect (default: 80000, fewer for a short run)")
    add("--correction-weight", type=_positive, help="how much more often a correction's step is drawn (default: 4)")
    add_data_layout(parser)
    add("--seed", default="0", help="default: 0")
    add(
        "--compute",
        default="auto",
        type=str.lower,
        help="a torch device (default: a GPU if any; the CPU for `tiny` on a DIR)",
    )
    add(
        "--dtype",
        default="auto",
        type=str.lower,
        help="of the frozen weights (default: bfloat16 on a GPU, else float32); float32 holds for `tiny`'s steps too",
    )


def _count_or_zero(text: str) -> int:
    return 0 if text == "0" else count(text)


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return float(text)


def run(options: argparse.Namespace) -> dict[str, Any]:
    options.seed = resolve({"seed": options.seed}).seed
    if options.datasets and options.frames:
        raise AdpError("--frames is for the simulator's expert, and a DIR trains on its own frames. Leave one out.")
    names_a_checkpoint = options.base and options.base.lower() != TINY
    if not options.datasets and (
        options.action_space or options.cameras or options.correction_weight or names_a_checkpoint
    ):
        raise AdpError("Name the episodes to train on: adp train DIR --base B --out C. `adp teleop` records them.")

    from adp_ros.training.run import train  # torch takes seconds to import

    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(TrainingOptions)}
    started_s = time.perf_counter()
    finished = train(TrainingOptions(**values))
    if finished is None:
        raise SystemExit(0)  # the main process prints for all
    result = finished.result | {"wall_s": time.perf_counter() - started_s}
    return result | _check(finished, options.out) if finished.episodes else result


def _check(finished: "FinishedRun", checkpoint: Path) -> dict[str, Any]:
    """The first part of `adp check`. Whatever stops it, the user must still hear of the finished checkpoint."""
    from adp_ros.evaluation.check.run import judge_trained

    print(f"The checkpoint in {checkpoint} is ready. Checking it.", file=sys.stderr)
    gc.collect()  # which takes the trained model off the device
    try:
        settings = resolve({"checkpoint": str(checkpoint), "compute": finished.device})
        return {"check": judge_trained(finished.episodes, settings, checkpoint / CHECK_PLOT)}
    except (AdpError, OSError, RuntimeError) as error:
        return {"check": None, "check_fault": str(error)}


def describe(result: dict[str, Any]) -> str:
    lines = [f"Trained {result['steps']} steps in {result['wall_s'] / 60:.1f} min, to an L1 of {result['l1']:.4f}."]
    if result.get("check"):
        lines += ["", describe_quality(result["check"]), "", f"Its answers are plotted in {result['check']['plot']}."]
    elif result["validation_l1"] is None:
        lines.append("Too little data to hold any out.")
    else:
        lines.append(f"As saved, it has {result['validation_l1']:.4f} on held-out data.")
    if "check_fault" in result:
        lines.append(f"The checkpoint is whole, but `adp check` could not judge it: {result['check_fault']}")
    lines.append(f"The loss is plotted in {result['plot']}.")
    checkpoint = shlex.quote(result["checkpoint"])
    if result["made_for"] == "libero":
        lines.append(f"Try it: adp eval --checkpoint {checkpoint} --suite SUITE, as docs/libero.md shows")
    else:
        lines.append(f"Try it: adp run checkpoint:={checkpoint}")
    return "\n".join(lines)
