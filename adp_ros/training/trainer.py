"""One optimiser step for any recipe, with its validation and the state that a run resumes from."""

import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from adp_ros.cameras import reference
from adp_ros.datasets import trained_on
from adp_ros.errors import AdpError
from adp_ros.policy.model import Model
from adp_ros.training import augment
from adp_ros.training.batches import Batches
from adp_ros.training.folder import publish
from adp_ros.training.options import TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Recipe, l1, predict, to_tensor

SECONDS_PER_HOUR = 3600


@dataclass
class TrainingHistory:
    losses: list[float] = field(default_factory=list)  # of each step
    validations: list[tuple[int, float]] = field(default_factory=list)  # the step, and its L1
    trained_s: float = 0.0


class Trainer:
    def __init__(
        self, recipe: Recipe, batches: Batches, plan: TrainingPlan, group: ProcessGroup, dtype: torch.dtype
    ) -> None:
        self.recipe = recipe
        self.batches = batches
        self.plan = plan
        self.history = TrainingHistory()
        self._group = group
        self._dtype = dtype
        self._parameters = recipe.trained_parameters()
        self._reference_view = batches.source.reference_view()  # now, since the data may be moved during a long run
        self._optimisers = recipe.optimisers()

    @property
    def steps(self) -> int:
        return len(self.history.losses)

    @property
    def done_share(self) -> float:
        if self.plan.hours:
            return min(self.history.trained_s / (SECONDS_PER_HOUR * self.plan.hours), 1)
        return min(self.steps / (self.plan.steps or 1), 1)

    def step(self) -> None:
        started_s = time.perf_counter()
        own_loss = self._accumulate_gradients()
        self._update_weights()

        # Every process gets the same loss and the same time, so that they agree on when to save and to stop.
        loss, took_s = self._group.sum(own_loss.item(), (time.perf_counter() - started_s) / self._group.size)
        if not math.isfinite(loss):
            raise AdpError(
                f"The loss at step {self.steps + 1} is not finite. Check the base's weights, or try another --seed."
            )
        self.history.losses.append(loss)
        self.history.trained_s += took_s

    def _accumulate_gradients(self) -> torch.Tensor:
        """Leaves the whole batch's gradients in every process. Returns this process's part of the loss."""
        own_loss = torch.zeros((), device=self._group.device)
        for batch in self.batches.training(self.plan.seed, self.steps, self.plan.batch):
            with _autocast(self._group.device, self._dtype):
                loss, objective = self.recipe.losses(batch)
            share = len(batch.pixels) / self.plan.batch
            (objective * share).backward()
            own_loss += loss.detach() * share

        gradients = []
        for name, parameter in self._parameters.items():
            assert parameter.grad is not None, f"The forward pass skips {name}"
            gradients.append(parameter.grad)
        self._group.all_reduce(gradients)
        return own_loss

    def _update_weights(self) -> None:
        self.recipe.clip_gradients()
        factor = self.recipe.learning_rate_factor(self.steps, self.done_share)
        for optimiser in self._optimisers:
            for parameter_group in optimiser.param_groups:
                parameter_group["lr"] = optimiser.defaults["lr"] * factor
            optimiser.step()
            optimiser.zero_grad()

    def validate(self) -> float | None:
        loss = validation_l1(self.recipe.model, self.batches, self._group, self._dtype)
        if loss is not None:
            self.history.validations.append((self.steps, loss))
        return loss

    def write_checkpoint(self, folder: Path) -> None:
        source = self.batches.source
        self.recipe.write(folder, {source.stats_key: self.batches.stats}, source.space)
        self.batches.trained_on.write(folder)
        if self._reference_view:
            self._reference_view.write(folder / trained_on.FOLDER / reference.FILE)

    def save(self, path: Path) -> None:
        state = {
            "parameters": self._parameters,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "progress": asdict(self.history),
        }
        unfinished = path.with_suffix(".new")
        with unfinished.open("wb") as file:  # given a path, torch hides why a write failed
            torch.save(state, file)
        publish(unfinished, path)

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            for name, parameter in self._parameters.items():
                parameter.copy_(state["parameters"][name])
            for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            self.history = TrainingHistory(**state["progress"])
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the library raises several kinds
            raise AdpError(f"{path} is damaged ({error!r}). Train again with another --out.") from error


@torch.no_grad()
def validation_l1(model: Model, batches: Batches, group: ProcessGroup, dtype: torch.dtype) -> float | None:
    """On held-out episodes as the policy would see them live, unpruned. None if there are none."""
    count = len(batches.validation_rows)
    if not count:
        return None
    own_total = 0.0
    for batch in batches.validation():
        with _autocast(model.device, dtype):
            actions = predict(model, batch, augment.centred(batch.pixels))
        own_total += l1(actions, to_tensor(model, batch.actions)).item() * len(actions)
    (total,) = group.sum(own_total)
    return total / count


def _autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Trained weights stay in float32, where a small update is not rounded away."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)
