"""The language model's mean cost per call, by the ADP paper's formula."""

import argparse
from typing import Any

from adp_ros.cli.options import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sequence", type=count, required=True, help="tokens before pruning; the paper's is 604")
    parser.add_argument("--views", type=int, choices=(1, 2), required=True)
    parser.add_argument("--keep", type=float, default=0.5, help="the share of visual tokens kept (default: 0.5)")
    parser.add_argument("--pruned-share", type=float, default=1.0, metavar="G", help="of all calls (default: 1)")
    parser.add_argument("--checkpoint", default="7b", help="a folder or Hub name (default: the 7B shape)")


def run(options: argparse.Namespace) -> dict[str, Any]:
    from adp_ros.benchmark.flops import mean_llm_flops
    from adp_ros.policy.checkpoint import Checkpoint, locate
    from adp_ros.policy.shape import SHAPE_7B
    from adp_ros.policy.weights import read_shape

    shape = SHAPE_7B
    if options.checkpoint.lower() != "7b":
        shape = read_shape(Checkpoint(locate(options.checkpoint)))
    mean = mean_llm_flops(shape, options.sequence, options.views, options.keep, options.pruned_share)
    return {"tflops": mean / 1e12, "unpruned_tflops": shape.llm_flops(options.sequence) / 1e12}


def describe(result: dict[str, Any]) -> str:
    mean = result["tflops"]
    full = result["unpruned_tflops"]
    return f"{mean:.3g} TFLOPs a call, against {full:.3g} unpruned: {full / mean:.2f} times fewer."
