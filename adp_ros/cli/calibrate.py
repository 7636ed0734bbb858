"""Fit the weights of dtype:=int4 to your own episodes, and store them."""

import argparse
import gc
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adp_ros.cli.options import add_data_layout, add_settings, count, path_option, read_settings
from adp_ros.errors import AdpError, cure
from adp_ros.files import BUNDLED_POLICY
from adp_ros.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from adp_ros.datasets.steps import Steps
    from adp_ros.policy import Policy

DEFAULT_FRAMES = 128
MAX_FRAMES = 1024  # of a 7B model with two views, each takes 5 MB of the host's memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=path_option, metavar="DATASET", help="a folder of episodes, ours or LeRobot's")
    add("--out", type=path_option, metavar="FILE", required=True, help="the new file, for calibration:=FILE")
    add("--frames", type=count, default=DEFAULT_FRAMES, help=f"spread over all episodes (default: {DEFAULT_FRAMES})")
    add_data_layout(parser, "data_space")
    add_settings(parser, "checkpoint", "stats_key", "compute", "threads")


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = read_settings(options)
    if options.frames > MAX_FRAMES:
        raise AdpError(f"--frames is {options.frames}. Give at most {MAX_FRAMES}.")
    _check_out(options.out)

    import torch

    from adp_ros.datasets.sources import progress
    from adp_ros.policy import memory
    from adp_ros.policy.calibration import fit_layers, write_calibration
    from adp_ros.policy.checkpoint import Checkpoint, locate
    from adp_ros.policy.model import empty_model
    from adp_ros.policy.precision import PRECISIONS, choose_device, rounded_weights
    from adp_ros.policy.weights import read_shape, weight_reader

    torch.set_num_threads(settings.threads or torch.get_num_threads())
    device = choose_device(settings.compute)
    checkpoint = Checkpoint(locate(settings.checkpoint or BUNDLED_POLICY))
    model = empty_model(read_shape(checkpoint))
    inputs = _llama_inputs(checkpoint.folder, settings, options)
    gc.collect()  # the policy must be gone, for a small GPU to have room
    torch.cuda.empty_cache()

    read = weight_reader(checkpoint, model, device)
    layers = fit_layers(model.shape, read, rounded_weights(model, PRECISIONS["int4"]), inputs, device)
    with torch.inference_mode(), memory.explained(model, device):
        fitted = [next(layers) for _ in progress(range(model.shape.layers), "Rounding")]
    write_calibration(options.out, checkpoint, fitted)
    return {"out": str(options.out), "frames": len(inputs), "size_mb": options.out.stat().st_size / 1e6}


def _check_out(path: Path) -> None:
    """Before the long work."""
    if path.exists():
        raise AdpError(f"'{path}' exists already. Give --out the name of a new file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise AdpError(f"Cannot write '{path}' ({error.strerror}). {cure(error)}, or choose another path.") from error


def _llama_inputs(checkpoint: Path, settings: Settings, options: argparse.Namespace) -> list["Tensor"]:
    """Of real calls to the policy. They do not depend on Llama's matrices, so the uncalibrated int4 one serves."""
    from adp_ros.policy import Policy

    policy = Policy.load(
        checkpoint,
        settings.compute,
        "int4",
        stats_key=settings.stats_key,
        action_space=settings.action_space,
        compile=False,
    )
    inputs: list[Tensor] = []
    policy.model.llama.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].cpu()))
    _call_on_episodes(policy, _read_episodes(policy, options), options.frames)
    return inputs


def _read_episodes(policy: "Policy", options: argparse.Namespace) -> list["Steps"]:
    """Data that do not say what their numbers mean are read as the checkpoint would read them."""
    from adp_ros.datasets.demo import contradiction
    from adp_ros.datasets.meaning import find_space
    from adp_ros.datasets.steps import read_dataset

    given_space = find_space(options.data_space, options.cameras)
    if given_space or not policy.action_space:
        return read_dataset(options.data, given_space)
    episodes = read_dataset(options.data, policy.action_space, must_agree=False)
    if how := contradiction(policy.action_space, episodes[0].space):
        raise AdpError(
            f"The checkpoint's action space is not that of the data: {how}. "
            "Give episodes like those that it was trained on."
        )
    return episodes


def _call_on_episodes(policy: "Policy", episodes: Sequence["Steps"], frames: int) -> None:
    """On steps that are evenly spread over all episodes."""
    import numpy as np

    from adp_ros.datasets.sources import progress

    all_steps = sum(len(episode.actions) for episode in episodes)
    chosen = np.linspace(0, all_steps - 1, frames).astype(int)  # counted from the next episode's first step
    for episode in progress(episodes, "Encoding"):
        space = policy.action_space or episode.space
        is_here = chosen < len(episode.actions)
        for sample in episode.samples(chosen[is_here]):
            proprio = None if space.proprio == "none" else sample.proprio
            policy.predict(sample.images, sample.instruction, proprio, center_crop=space.center_crop)
        chosen = chosen[~is_here] - len(episode.actions)


def describe(result: dict[str, Any]) -> str:
    return (
        f"Fitted to {result['frames']} frames, and wrote {result['size_mb']:.1f} MB. "
        f"Use it with: dtype:=int4 calibration:={shlex.quote(result['out'])}"
    )
