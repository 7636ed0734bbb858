"""The training loop, for every recipe."""

import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from adp_ros.errors import AdpError
from adp_ros.policy.model import Model
from adp_ros.training import augment
from adp_ros.training.batches import Batches
from adp_ros.training.folder import publish
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Recipe, l1, predict, tensor


@dataclass(frozen=True)
class TrainingPlan:
    """All that a resumed run must keep."""

    steps: int | None  # or else
    hours: float | None
    batch: int  # samples in a step, over all processes
    seed: int
    snapshots: int


@dataclass
class Progress:
    losses: list[float] = field(default_factory=list)  # of each step
    validations: list[tuple[int, float]] = field(default_factory=list)  # the step, and its L1
    trained_s: float = 0.0


class Trainer:
    def __init__(
        self, recipe: Recipe, batches: Batches, plan: TrainingPlan, team: ProcessGroup, dtype: torch.dtype
    ) -> None:
        self.recipe, self.batches, self.plan, self.progress = recipe, batches, plan, Progress()
        self._team, self._dtype = team, dtype
        self._parameters, self._optimisers = recipe.trained(), recipe.optimisers()

    @property
    def steps(self) -> int:
        return len(self.progress.losses)

    @property
    def done_share(self) -> float:
        plan = self.plan
        return min(self.progress.trained_s / (3600 * plan.hours) if plan.hours else self.steps / (plan.steps or 1), 1)

    def step(self) -> None:
        started_s, plan, team = time.perf_counter(), self.plan, self._team
        total = torch.zeros((), device=team.device)
        for batch in self.batches.training(plan.seed, self.steps, plan.batch):
            with _autocast(team.device, self._dtype):
                loss, objective = self.recipe.losses(batch)
            (objective * (len(batch.pixels) / plan.batch)).backward()
            total += loss.detach() * (len(batch.pixels) / plan.batch)

        gradients = {name: parameter.grad for name, parameter in self._parameters.items()}
        skipped = [name for name, gradient in gradients.items() if gradient is None]
        assert not skipped, f"The forward pass skips {skipped}"
        team.add_up(gradient for gradient in gradients.values() if gradient is not None)
        self.recipe.limit_gradients()
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * self.recipe.rate_share(self.steps, self.done_share)
            optimiser.step()
            optimiser.zero_grad()

        mean, took_s = team.total(total.item(), (time.perf_counter() - started_s) / team.size)
        if not math.isfinite(mean):
            raise AdpError(
                f"The loss at step {self.steps + 1} is not finite. Check the base's weights, or try another --seed."
            )
        self.progress.losses.append(mean)
        self.progress.trained_s += took_s

    def validate(self) -> float | None:
        loss = validation_l1(self.recipe.model, self.batches, self._team, self._dtype)
        if loss is not None:
            self.progress.validations.append((self.steps, loss))
        return loss

    def save(self, path: Path) -> None:
        state = {
            "parameters": self._parameters,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "progress": asdict(self.progress),
        }
        with path.with_suffix(".new").open("wb") as file:  # given a path, torch hides why a write failed
            torch.save(state, file)
        publish(path.with_suffix(".new"), path)

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            for name, parameter in self._parameters.items():
                parameter.copy_(state["parameters"][name])
            for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            self.progress = Progress(**state["progress"])
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the library raises several kinds
            raise AdpError(f"{path} is damaged ({error!r}). Train again with another --out.") from error


@torch.no_grad()
def validation_l1(model: Model, batches: Batches, team: ProcessGroup, dtype: torch.dtype) -> float | None:
    """On held-out episodes as the policy would see them live, unpruned. None if there are none."""
    total = 0.0
    for batch in batches.validation():
        with _autocast(model.device, dtype):
            actions = predict(model, batch, augment.centred(batch.pixels))
        total += l1(actions, tensor(model, batch.actions)).item() * len(actions)
    count = len(batches.validation_rows)
    return team.total(total)[0] / count if count else None


def _autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Trained weights stay in float32, where a small update is not rounded away."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)
