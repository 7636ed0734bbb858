"""What the benchmark runs on: weights, words and frames, none of which needs a download."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.control.poses import Array
from adp_ros.jpeg import FRAME_SIZE
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.policy.memory import check_fit
from adp_ros.policy.model import Model, empty_model
from adp_ros.policy.precision import Precision
from adp_ros.policy.shape import SHAPE_7B, Shape
from adp_ros.policy.text import Text
from adp_ros.policy.weights import fill, load_model

# At one token a word, this makes the sequence 345 long with one view of the 7B model, as in LIBERO.
INSTRUCTION = "pick up the black bowl between the plate and the ramekin and place it on the plate"
DETAIL = [(4, 50), (30, 20), (120, 8), (480, 2)]  # each scale of a frame: its rows, and its spread in grey levels
MID_GREY = 128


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
    model = empty_model(shape)
    generator = torch.Generator(device).manual_seed(0)
    check_fit(model, precision, device)

    def draw(name: str) -> Tensor:
        mean, std = _mean_and_std(model, name)
        half_range = std * 3**0.5  # of the uniform distribution with that standard deviation
        values = torch.empty(model.get_parameter(name).shape, dtype=precision.dtype, device=device)
        return values.uniform_(mean - half_range, mean + half_range, generator=generator)

    return fill(model, draw, device, precision)


def _mean_and_std(model: Model, name: str) -> tuple[float, float]:
    if name.endswith(("ls1", "ls2")):  # layer scales
        return 0.2, 0.05
    if "embed_tokens" in name:
        return 0, 0.5
    if not name.endswith("weight"):
        return 0, 0.1
    owner = model.get_submodule(name.rpartition(".")[0])
    if isinstance(owner, nn.LayerNorm | nn.RMSNorm):
        return 1, 0.1
    ends_a_branch = name.endswith((".o.weight", ".down.weight", ".proj.weight", "fc2.weight"))
    gain = 0.3 if ends_a_branch else 1.3
    fan_in = model.get_parameter(name).shape[1:].numel()
    return 0, gain / fan_in**0.5


def frames(count: int, rng: np.random.Generator) -> list[Array]:
    """640x480, with detail at every scale and sensor noise, since the JPEG step's time depends on both."""
    width, height = FRAME_SIZE
    made = []
    for _ in range(count):
        image: Array = np.zeros((height, width, 3))
        for rows, std in DETAIL:
            coarse = rng.normal(0, std, (rows, rows * width // height, 3))
            image = image + cv2.resize(coarse, FRAME_SIZE)
        made.append(np.clip(image + MID_GREY, 0, 255).astype(np.uint8))
    return made
