"""The policy as users call it: frames, an instruction and proprio in, eight actions out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown
from adp_ros.files import BUNDLED_POLICY
from adp_ros.policy import statistics
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.policy.engine import CudaEngine, Engine, Runner
from adp_ros.policy.model import Prompt
from adp_ros.policy.preprocess import preprocess
from adp_ros.policy.pruning import Quotas, view_quotas
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.text import Text
from adp_ros.policy.weights import load_model
from adp_ros.settings import Settings

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
MAX_VIEWS = 2
MAX_FRAME_SIDE = 8192
MAX_RUNNERS = 8  # on CUDA each holds a graph and its memory


@dataclass(frozen=True)
class Prediction:
    actions: Array  # (8, 7), in the units of the training data
    kept: list[int] | None  # ascending indices into all views' tokens; None if nothing was pruned


class Policy:
    """Made by `Policy.load`. One thread at a time may use it."""

    def __init__(
        self, checkpoint: Checkpoint, engine: Engine, stats_key: str, action_space: ActionSpace | None
    ) -> None:
        self.model, self.shape, self.action_space = engine.model, engine.model.shape, action_space
        self.device = self.model.llama.embed_tokens.device
        self.text = Text.load(checkpoint)
        self._engine = engine
        self._actions = statistics.read_quantiles(checkpoint, stats_key, "action", ACTION_VALUES)
        self._proprio = None
        if self.shape.proprio_values:
            self._proprio = statistics.read_quantiles(checkpoint, stats_key, "proprio", self.shape.proprio_values)
        elif action_space and action_space.proprio != "none":
            raise AdpError(
                f"The action space has proprio, but proprio_projector--*_checkpoint.pt is missing from "
                f"{checkpoint.folder}. Restore it, or use an action space with `proprio: none`."
            )
        self._prompt: tuple[str, Prompt] | None = None
        self._runners: dict[tuple[int, bool, Quotas | None], Runner] = {}

    @classmethod
    def load(
        cls,
        checkpoint: str | Path = BUNDLED_POLICY,
        device: str = "auto",
        dtype: str = "auto",
        *,
        stats_key: str | None = None,
        action_space: str | Path | None = None,
        compile: bool = True,
    ) -> "Policy":
        """Load a folder or a Hub name. `auto` is CUDA in bfloat16 where there is a GPU, else the CPU in float32."""
        where = _device(device)
        if dtype == "auto":
            dtype = "bfloat16" if where.type == "cuda" else "float32"
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, ["auto", *DTYPES])
        opened = Checkpoint(locate(checkpoint))
        key = statistics.choose_key(opened, stats_key)
        space = ActionSpace.find(action_space, opened.folder, key)
        model = load_model(opened, where, DTYPES[dtype])
        return cls(opened, CudaEngine(model) if compile and where.type == "cuda" else Engine(model), key, space)

    @classmethod
    def from_settings(cls, settings: Settings, spare_cores: int = 0) -> "Policy":
        """Load what the settings name, and set the process's thread count."""
        free_cores = max(1, len(os.sched_getaffinity(0)) - spare_cores)
        torch.set_num_threads(settings["threads"] or min(torch.get_num_threads(), free_cores))
        return cls.load(
            settings["checkpoint"] or BUNDLED_POLICY,
            settings["compute"],
            settings["dtype"],
            stats_key=settings["stats_key"],
            action_space=settings["action_space"],
            compile=settings["compile"] == "true",
        )

    @property
    def visual_tokens(self) -> int:
        """Before pruning, over the action space's views."""
        return self.shape.view_tokens * (len(self.action_space.views) if self.action_space else 1)

    @torch.inference_mode()
    def predict(
        self,
        images: Sequence[Array],
        instruction: str,
        proprio: ArrayLike | None = None,
        keep: float = 1.0,
        view_weights: Sequence[float] | None = None,
        center_crop: bool = True,
    ) -> Prediction:
        """`images` are RGB uint8, scene first. `proprio` is raw. `keep` is the share of visual tokens to keep."""
        self._check_images(images)
        quotas = view_quotas(keep, len(images), self.shape.view_tokens, view_weights)
        state = self._normalise_proprio(proprio)
        if self._prompt is None or self._prompt[0] != instruction:
            token_ids = torch.tensor([self.text.token_ids(instruction)], device=self.device)
            self._prompt, self._runners = (instruction, self.model.prompt(token_ids)), {}
        pixels = torch.stack([preprocess(image, self.shape.image_size, center_crop, self.device) for image in images])

        key = (len(images), state is None, quotas)
        if key not in self._runners:
            if len(self._runners) == MAX_RUNNERS:
                del self._runners[next(iter(self._runners))]
            self._runners[key] = self._engine.runner(pixels[None], self._prompt[1], state, quotas)
        actions, kept = self._runners[key](pixels[None], state)
        restored = self._actions.restore(actions[0].cpu().numpy().astype(float))
        if not np.isfinite(restored).all():
            raise AdpError("The model gave actions that are not finite, so its weights are damaged. Replace them.")
        return Prediction(restored, None if kept is None else kept[0].tolist())

    def _check_images(self, images: Sequence[Array]) -> None:
        for image in images:
            is_rgb = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
            if not is_rgb or not 0 < min(image.shape[:2]) <= max(image.shape[:2]) <= MAX_FRAME_SIDE:
                raise AdpError(
                    f"images must be a list of RGB uint8 arrays of shape (height, width, 3), up to {MAX_FRAME_SIDE} "
                    f"pixels a side. One is {getattr(image, 'dtype', type(image).__name__)} {np.shape(image)}."
                )
        if self.action_space and len(images) != len(self.action_space.views):
            views = ", ".join(self.action_space.views)
            raise AdpError(f"Got {len(images)} image(s), but the action space has the views: {views}. Give one each.")
        if not 1 <= len(images) <= MAX_VIEWS:
            raise AdpError(f"Got {len(images)} images. Give the scene view and, if the model has one, the wrist view.")

    def _normalise_proprio(self, proprio: ArrayLike | None) -> Tensor | None:
        if self.action_space and (proprio is None) != (self.action_space.proprio == "none"):
            cure = f"Give its {self.shape.proprio_values} values" if proprio is None else "Leave proprio out"
            raise AdpError(f"The action space has `proprio: {self.action_space.proprio}`. {cure}.")
        if proprio is None:
            return None
        if self._proprio is None:
            raise AdpError("Got proprio, but the checkpoint has no proprio_projector--*_checkpoint.pt. Leave it out.")
        values = np.asarray(proprio, float)
        if values.shape != (self.shape.proprio_values,) or not np.isfinite(values).all():
            raise AdpError(f"proprio must be {self.shape.proprio_values} finite numbers; got {values.tolist()}.")
        return torch.tensor(self._proprio.normalise(values)[None], dtype=torch.float32, device=self.device)


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    valid = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if str(name) not in valid and f"{name}:0" not in valid:
        raise AdpError(f"torch {torch.__version__} has no device '{name}' here. Choose from: auto, {', '.join(valid)}.")
    return torch.device(name)
