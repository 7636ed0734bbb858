"""A micro base model and made-up episodes to train on, and what a training wrote or said."""

from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from adp_ros import jpeg
from adp_ros.cli import train
from adp_ros.cli.main import main
from adp_ros.datasets import steps
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.training.tiny.expert_samples import action_space

SPACE = action_space().model_copy(update={"made_for": "real", "views": ("scene", "wrist")})
WORDINGS = ["cube on plate", "place the red cube on the plate", "cube on plate"]
LM_HEAD = "language_model.lm_head.weight"


def episode(number, length=10, space=SPACE):
    """Its actions follow from its frames alone. The last rotation and the second finger never move."""
    rng = np.random.default_rng(number)
    images = [rng.integers(256, size=(3, 4, 3), dtype=np.uint8).repeat(20, 0).repeat(20, 1) for _ in space.views]
    frames = [[jpeg.encode(np.roll(images[0], i, 0)), *images[1:]] for i in range(length)]
    actions = np.tile([*rng.uniform(-0.1, 0.1, 5), 0, number % 2], (length, 1))
    proprio = np.column_stack([rng.normal(size=(length, 7)), np.full(length, 0.45)])
    read_frames = partial(map, frames.__getitem__)
    return steps.Steps(f"episode_{number}", WORDINGS[number % 3], space, proprio, actions, read_frames)


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def unchecked(monkeypatch):
    """A training skips the check at its end, which would take most of its time."""
    monkeypatch.setattr(train, "_check", lambda *_: {})


@pytest.fixture
def episodes(monkeypatch, unchecked):
    """What any DIR holds."""
    made = [episode(number) for number in range(5)]
    monkeypatch.setattr(steps, "read_dataset", lambda *_: made)
    return made


@pytest.fixture
def base(micro):
    """No heads and no statistics, but a tensor and files that only the official code reads."""
    for path in [*micro.glob("*.pt"), micro / "dataset_statistics.json"]:
        path.unlink()
    tensors = {name: tensor.clone() for name, tensor in load_file(micro / "model.safetensors").items()}
    save_file(tensors | {LM_HEAD: torch.ones(4, 64)}, micro / "model.safetensors")
    (micro / "modeling_prismatic.py").write_text("raise SystemExit")
    return micro


def tensors_of(folder):
    return {name: read() for name, read in Checkpoint(folder, needs_head=False).tensors.items()}


def refusal(capsys, *arguments):
    assert main(["train", *map(str, arguments)]) == 2
    return capsys.readouterr().err
