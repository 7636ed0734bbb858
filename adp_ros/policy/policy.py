"""The policy as users call it: frames, an instruction and proprio in, eight actions out."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.instruction import check_instruction
from adp_ros.jpeg import MAX_FRAME_SIDE
from adp_ros.policy import memory, statistics
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.policy.engine import Engine, make_engine
from adp_ros.policy.precision import choose_device, choose_precision
from adp_ros.policy.preprocess import jpeg_step
from adp_ros.policy.pruning import view_quotas
from adp_ros.policy.runner import Job, Runner
from adp_ros.policy.session import Session
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.policy.text import Text
from adp_ros.policy.weights import load_model
from adp_ros.settings import Settings

MAX_VIEWS = 2
MAX_RUNNERS = 8  # on CUDA each holds a graph and its memory


@dataclass(frozen=True)
class Prediction:
    actions: Array  # (8, 7), in the units of the training data
    kept: list[int] | None  # ascending indices into all views' tokens; None if nothing was pruned
    stages_s: dict[str, float]  # preprocessing, vision, scoring, llm and other, which add up to the whole call
    sequence: int = 0  # the tokens that entered Llama


class Policy:
    """Made by `Policy.load`. One thread at a time may use it."""

    def __init__(
        self, engine: Engine, text: Text, actions: Quantiles, proprio: Quantiles | None, space: ActionSpace | None
    ) -> None:
        self.model, self.shape, self.device = engine.model, engine.model.shape, engine.model.device
        self.text, self.action_space = text, space
        self.own_action_space = space  # what the checkpoint states, whatever the user chose
        self.fingerprint = ""  # of the checkpoint's files
        self._engine, self._actions, self._proprio = engine, actions, proprio
        self._runners: dict[tuple[str, Job], Runner] = {}  # the least recently used first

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
        where = choose_device(device)
        precision = choose_precision(dtype, where)
        opened = Checkpoint(locate(checkpoint))
        key = statistics.choose_key(opened, stats_key)
        space = ActionSpace.find(action_space, opened.folder, key)
        own_space = ActionSpace.find(None, opened.folder, key)
        normalisation = statistics.check_recipe(opened, space, own_space)
        if space:
            space = space.model_copy(update={"normalisation": normalisation})
        model = load_model(opened, where, precision)
        actions = statistics.read_quantiles(opened, key, "action", ACTION_VALUES, normalisation)
        proprio = None
        if model.shape.proprio_values:
            proprio = statistics.read_quantiles(opened, key, "proprio", model.shape.proprio_values, normalisation)
        elif space and space.proprio != "none":
            raise AdpError(
                f"The action space has proprio, but proprio_projector--*_checkpoint.pt is missing from "
                f"{opened.folder}. Restore it, or use an action space with `proprio: none`."
            )
        policy = cls(make_engine(model, precision, compile), Text.load(opened), actions, proprio, space)
        policy.own_action_space = own_space
        policy.fingerprint = opened.fingerprint()
        return policy

    @classmethod
    def from_settings(cls, settings: Settings, spare_cores: int = 0) -> "Policy":
        """Load what the settings name, and set the process's thread count."""
        free_cores = max(1, len(os.sched_getaffinity(0)) - spare_cores)
        torch.set_num_threads(settings.threads or min(torch.get_num_threads(), free_cores))
        return cls.load(
            settings.checkpoint or BUNDLED_POLICY,
            settings.compute,
            settings.dtype,
            stats_key=settings.stats_key,
            action_space=settings.action_space,
            compile=settings.compile,
        )

    @property
    def visual_tokens(self) -> int:
        """Before pruning, over the action space's views."""
        return self.shape.view_tokens * (len(self.action_space.views) if self.action_space else 1)

    def session(self, pruning: str | None = None, seed: int = 0) -> Session:
        """A new run of calls, with this policy's pruning method or the one that is named."""
        return Session(self)

    @torch.inference_mode()
    def predict(
        self,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: ArrayLike | None = None,
        keep: float = 1.0,
        view_weights: Sequence[float] | None = None,
        center_crop: bool = True,
    ) -> Prediction:
        """`images` are RGB uint8 or JPEG bytes, scene first. `proprio` is raw. `keep` is a share of the tokens."""
        started_s = time.perf_counter()
        self._check_images(images)
        quotas = view_quotas(keep, len(images), self.shape.view_tokens, view_weights)
        state = self._normalise_proprio(proprio)
        frames = jpeg_step(images, self.shape.image_size)
        job = Job(tuple(frame.shape[:2] for frame in frames), bool(center_crop), state is not None, quotas)
        inputs = frames + ([] if state is None else [state])
        decoded_s = time.perf_counter()

        with memory.explained(self.model, self.device):
            runner = self._runner(instruction, job, inputs)
            normalised, kept = runner(inputs)
        actions = self._actions.restore(normalised[0].cpu().numpy().astype(float))
        if not np.isfinite(actions).all():
            raise AdpError("The model gave actions that are not finite, so its weights are damaged. Replace them.")
        tokens = None if kept is None else kept[0].tolist()

        stages_s = runner.stopwatch.stages_s(decoded_s)
        stages_s["preprocessing"] += decoded_s - started_s
        visual = len(tokens) if tokens else len(frames) * self.shape.view_tokens
        return Prediction(actions, tokens, stages_s, 1 + visual + job.has_proprio + runner.prompt.rest.shape[1])

    def _runner(self, instruction: str, job: Job, inputs: Sequence[Array]) -> Runner:
        check_instruction(instruction)
        runner = self._runners.pop((instruction, job), None)
        if runner is None:
            if len(self._runners) == MAX_RUNNERS:
                del self._runners[next(iter(self._runners))]
            known = next((old.prompt for (text, _), old in self._runners.items() if text == instruction), None)
            prompt = known or self.model.prompt(torch.tensor([self.text.token_ids(instruction)], device=self.device))
            runner = self._engine.runner(prompt, job, inputs)
        self._runners[instruction, job] = runner
        return runner

    def _check_images(self, images: Sequence[Array | bytes]) -> None:
        for image in (image for image in images if not isinstance(image, bytes)):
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

    def _normalise_proprio(self, proprio: ArrayLike | None) -> Array | None:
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
        return self._proprio.normalise(values)[None].astype(np.float32)
