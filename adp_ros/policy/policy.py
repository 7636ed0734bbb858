"""The policy as users call it: frames, an instruction and proprio in, eight actions out."""

import logging
import os
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY, user_path
from adp_ros.instruction import check_instruction
from adp_ros.jpeg import MAX_FRAME_SIDE
from adp_ros.plugins import PRUNING_METHODS
from adp_ros.policy import memory, statistics
from adp_ros.policy.calibration import RECALIBRATE
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.policy.engine import Engine, make_engine
from adp_ros.policy.model import Prompt
from adp_ros.policy.precision import choose_device, choose_precision
from adp_ros.policy.preprocess import jpeg_step
from adp_ros.policy.pruning import PruningMethod, view_quotas
from adp_ros.policy.pruning.checks import check_indices, state_layout
from adp_ros.policy.runner import PassSpec, Runner
from adp_ros.policy.session import Session
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.policy.text import Text
from adp_ros.policy.weights import load_model
from adp_ros.settings import Settings

MAX_VIEWS = 2
MAX_RUNNERS = 32  # on CUDA each holds a graph
MAX_PROMPTS = 64

Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Prediction:
    actions: Array  # (8, 7), in the units of the training data
    kept: list[int] | None  # ascending indices into all views' tokens; None if nothing was pruned
    stages_s: dict[str, float]  # preprocessing, vision, scoring, llm and other, which add up to the whole call
    sequence: int = 0  # the tokens that entered Llama
    llm_flops: int = 0  # by the paper's formula, with any unpruned layers that the pruning method ran
    refresh: str | None = None  # why reuse made this a full call, if a pruned one was asked for


class Policy:
    """Made by `Policy.load`. One thread at a time may use it."""

    def __init__(
        self,
        engine: Engine,
        text: Text,
        actions: Quantiles,
        proprio: Quantiles | None,
        space: ActionSpace | None,
        method_class: type[PruningMethod],
    ) -> None:
        self.model = engine.model
        self.shape = engine.model.shape
        self.device = engine.model.device
        self.text = text
        self.action_space = space
        self.own_action_space = space  # what the checkpoint states, whatever the user chose
        self.fingerprint = ""  # of the checkpoint's files
        self._engine = engine
        self.action_quantiles = actions
        self._proprio = proprio
        self._method_class = method_class
        # In both, the least recently used comes first. Instructions of one length share their runners.
        self._prompts: dict[str, Prompt] = {}
        self._runners: dict[tuple[int, PassSpec], Runner] = {}
        # The reference is weak, or a dropped policy would hold its weights until the next garbage collection.
        self._own_session = Session(weakref.proxy(self), method_class, seed=0)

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
        pruning: str = "adp",
        calibration: str | Path | None = None,
    ) -> "Policy":
        """Load a folder or a Hub name. `auto` is CUDA in bfloat16 where there is a GPU, else the CPU in float32.

        `pruning` names one of our methods, or a `PruningMethod` as `FILE.py:Name` or `module:Name`.
        `calibration` is a file from `adp calibrate`, which only int4 reads.
        """
        method_class = PRUNING_METHODS.load(pruning)
        torch_device = choose_device(device)
        precision = choose_precision(dtype, torch_device)
        opened = Checkpoint(locate(checkpoint))
        key = statistics.choose_key(opened, stats_key)
        space = ActionSpace.find(action_space, opened.folder, key)
        own_space = ActionSpace.find(None, opened.folder, key)
        normalisation = statistics.check_recipe(opened, space, own_space)
        if space:
            space = space.model_copy(update={"normalisation": normalisation})
        model = load_model(opened, torch_device, precision, user_path(calibration) if calibration else None)
        actions = statistics.read_quantiles(opened, key, "action", ACTION_VALUES, normalisation)
        proprio = None
        if model.shape.proprio_values:
            proprio = statistics.read_quantiles(opened, key, "proprio", model.shape.proprio_values, normalisation)
        elif space and space.proprio != "none":
            raise AdpError(
                f"The action space has proprio, but proprio_projector--*_checkpoint.pt is missing from "
                f"{opened.folder}. Restore it, or use an action space with `proprio: none`."
            )
        engine = make_engine(model, precision, compile)
        policy = cls(engine, Text.load(opened), actions, proprio, space, method_class)
        policy.own_action_space = own_space
        policy.fingerprint = opened.fingerprint()
        return policy

    @classmethod
    def from_settings(cls, settings: Settings, spare_cores: int = 0) -> "Policy":
        """Load what the settings name, and set the process's thread count."""
        free_cores = max(1, len(os.sched_getaffinity(0)) - spare_cores)
        torch.set_num_threads(settings.threads or min(torch.get_num_threads(), free_cores))
        if settings.dtype == "int4" and not settings.calibration:
            logging.getLogger(__name__).warning("int4 is less accurate without a calibration. %s", RECALIBRATE)
        return cls.load(
            settings.checkpoint or BUNDLED_POLICY,
            settings.compute,
            settings.dtype,
            stats_key=settings.stats_key,
            action_space=settings.action_space,
            compile=settings.compile,
            pruning=settings.pruning,
            calibration=settings.calibration,
        )

    @property
    def visual_tokens(self) -> int:
        """Before pruning, over the action space's views."""
        views = len(self.action_space.views) if self.action_space else 1
        return self.shape.view_tokens * views

    def session(self, pruning: str | None = None, seed: int = 0) -> Session:
        """A new run of calls, with this policy's pruning method or the one that is named."""
        method_class = self._method_class if pruning is None else PRUNING_METHODS.load(pruning)
        return Session(self, method_class, seed)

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
        return self._own_session.predict(images, instruction, proprio, keep, view_weights, center_crop)

    def predict_with(
        self,
        method: PruningMethod,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: ArrayLike | None,
        keep: float,
        view_weights: Sequence[float] | None,
        center_crop: bool,
    ) -> Prediction:
        """One call, for a `Session` that has checked the inputs and started the method."""
        started_s = time.perf_counter()
        quotas = view_quotas(keep, len(images), self.shape.view_tokens, view_weights)
        normalised_proprio = self._normalise_proprio(proprio)
        frames = jpeg_step(images, self.shape.image_size)
        spec = PassSpec(
            frame_sizes=tuple(frame.shape[:2] for frame in frames),
            center_crop=bool(center_crop),
            has_proprio=normalised_proprio is not None,
            quotas=quotas,
            method_class=type(method),
            state_layout=state_layout(method, self.device),
        )
        inputs = list(frames)
        if normalised_proprio is not None:
            inputs.append(normalised_proprio)
        host_preprocessing_s = time.perf_counter() - started_s

        with memory.explained(self.model, self.device):
            runner = self._runner(instruction, spec, inputs, method)
            normalised_actions, answer = runner(inputs, method)

        all_visual_tokens = len(frames) * self.shape.view_tokens
        full_sequence = self.sequence_length(instruction, len(frames), spec.has_proprio)
        kept = None
        sequence = full_sequence
        llm_flops = self.shape.llm_flops(full_sequence)
        if answer is not None:
            kept = answer.tolist()
            check_indices(method, kept, all_visual_tokens)
            sequence -= all_visual_tokens - len(kept)
            llm_flops = method.llm_flops(self.shape, sequence, full_sequence)
        actions = self.action_quantiles.restore(normalised_actions[0].numpy().astype(float))
        if not np.isfinite(actions).all():
            raise AdpError("The model gave actions that are not finite, so its weights are damaged. Replace them.")

        stages_s = runner.timer.stages_s(started_s, host_preprocessing_s)
        return Prediction(actions, kept, stages_s, sequence, llm_flops)

    def sequence_length(self, instruction: str, views: int, has_proprio: bool) -> int:
        """Llama's rows in a full call: BOS, the visual tokens, proprio and the rest of the prompt."""
        return 1 + views * self.shape.view_tokens + int(has_proprio) + self._prompt(instruction).rest.shape[1]

    def _runner(self, instruction: str, spec: PassSpec, inputs: Sequence[Array], method: PruningMethod) -> Runner:
        prompt = self._prompt(instruction)
        make_runner = partial(self._engine.runner, prompt, spec, inputs, method)
        runner = _remembered(self._runners, (prompt.rest.shape[1], spec), make_runner, MAX_RUNNERS)
        runner.prompt = prompt
        return runner

    def _prompt(self, instruction: str) -> Prompt:
        def make_prompt() -> Prompt:
            token_ids = torch.tensor([self.text.token_ids(instruction)], device=self.device)
            return self.model.prompt(token_ids)

        return _remembered(self._prompts, instruction, make_prompt, MAX_PROMPTS)

    def check_inputs(self, images: Sequence[Array | bytes], instruction: str) -> None:
        check_instruction(instruction)
        for image in images:
            if not isinstance(image, bytes):
                _check_frame(image)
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


def _remembered(cache: dict[Key, Value], key: Key, make: Callable[[], Value], limit: int) -> Value:
    """Unlike `lru_cache`, this drops the oldest value before it makes a new one, which may need the memory."""
    value = cache.pop(key, None)
    if value is None:
        if len(cache) == limit:
            del cache[next(iter(cache))]
        value = make()
    cache[key] = value
    return value


def _check_frame(image: Array) -> None:
    is_rgb = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
    if is_rgb and all(0 < side <= MAX_FRAME_SIDE for side in image.shape[:2]):
        return
    kind = getattr(image, "dtype", type(image).__name__)
    raise AdpError(
        f"images must be a list of RGB uint8 arrays of shape (height, width, 3), up to {MAX_FRAME_SIDE} "
        f"pixels a side. One is {kind} {np.shape(image)}."
    )
