"""What the benchmark runs on: weights, words and frames, none of which needs a download."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.control.poses import Array
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.policy.memory import check_fit
from adp_ros.policy.model import Model
from adp_ros.policy.precision import Precision
from adp_ros.policy.shape import SHAPE_7B, Shape
from adp_ros.policy.text import Text
from adp_ros.policy.weights import empty_model, fill, load_model

# At one token a word, this makes the sequence 345 long with one view of the 7B model, as in LIBERO.
INSTRUCTION = "pick up the black bowl between the plate and the ramekin and place it on the plate"


def model_to_time(name: str, device: torch.device, precision: Precision) -> tuple[Model, Text, str]:
    """`7b`, or a checkpoint, with its tokenizer and an instruction."""
    if name.lower() == "7b":
        return random_model(SHAPE_7B, device, precision), Text.of_words([INSTRUCTION]), INSTRUCTION
    checkpoint = Checkpoint(locate(name))
    own_space = checkpoint.folder / FILE
    instruction = ActionSpace.read(own_space).instruction if own_space.is_file() else ""
    return load_model(checkpoint, device, precision), Text.load(checkpoint), instruction or INSTRUCTION


def random_model(shape: Shape, device: torch.device, precision: Precision) -> Model:
    """Made on the device. Branches are damped, as in a trained model, so rounding errors do not grow with depth."""
    model, generator = empty_model(shape), torch.Generator(device).manual_seed(0)
    check_fit(model, precision, device)

    def draw(name: str) -> Tensor:
        size, owner = model.get_parameter(name).shape, model.get_submodule(name.rpartition(".")[0])
        if not name.endswith("weight"):
            mean, std = (0.2, 0.05) if name.endswith(("ls1", "ls2")) else (0, 0.5 if "embed_tokens" in name else 0.1)
        elif isinstance(owner, nn.LayerNorm | nn.RMSNorm):
            mean, std = 1, 0.1
        else:
            gain = 0.3 if name.endswith((".o.weight", ".down.weight", ".proj.weight", "fc2.weight")) else 1.3
            mean, std = 0, gain / size[1:].numel() ** 0.5
        spread = std * 3**0.5
        values = torch.empty(size, dtype=precision.dtype, device=device)
        return values.uniform_(mean - spread, mean + spread, generator=generator)

    return fill(model, draw, device, precision)


def frames(count: int, rng: np.random.Generator) -> list[Array]:
    """640x480, with detail at every scale and sensor noise, since the JPEG step's time depends on both."""
    made = []
    for _ in range(count):
        layers = [(4, 50), (30, 20), (120, 8), (480, 2)]  # rows, and levels of spread
        noise = sum(cv2.resize(rng.normal(0, std, (rows, rows * 4 // 3, 3)), (640, 480)) for rows, std in layers)
        made.append(np.clip(noise + 128, 0, 255).astype(np.uint8))
    return made
