"""Fit the tiny policy to the expert's chunks with an L1 loss."""

from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.control.poses import Array
from adp_ros.policy.model import Model, Prompt
from adp_ros.policy.pruning import view_quotas
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.training import tiny

BATCH = 32
PRUNED_BATCH_SHARE = 0.3  # a model this small does not survive pruning unless it has met it
PRUNED_KEEPS = (0.5, 0.5, 0.75)
MUON_RATE, ADAM_RATE = 0.006, 0.002
WARM_UP_STEPS, DECAY_SHARE = 50, 0.6


def statistics(samples: Array) -> dict[str, Any]:
    """One entry of dataset_statistics.json."""

    def describe(values: Array) -> dict[str, list[Any]]:
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        summary = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0), "max": values.max(0)}
        return {name: row.tolist() for name, row in (summary | {"q01": low, "q99": high}).items()}

    action = describe(samples["actions"].reshape(-1, ACTION_VALUES).astype(float)) | {"mask": [True] * 6 + [False]}
    return {"action": action, "proprio": describe(samples["proprio"].astype(float)), "num_transitions": len(samples)}


class Locator(nn.Module):
    """Finds the cube and the plate in the visual tokens. Its loss ends the long plateau at the start of training."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.position = nn.Linear(width, 2), nn.Linear(width, 6)

    def forward(self, visual: Tensor) -> Tensor:
        visual = F.rms_norm(visual, visual.shape[-1:])
        weights = self.attention(visual).softmax(dim=1)[..., None]
        return (weights * self.position(visual).unflatten(-1, (2, 3))).sum(dim=1)


def train(samples: Array, stats: dict[str, Any], steps: int, seed: int) -> tuple[Model, float]:
    """The trained model, and its L1 loss on normalised actions over the last steps."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    model, text = tiny.model(), tiny.TEXT
    locator, offsets = Locator(tiny.SHAPE.width), nn.Linear(tiny.SHAPE.width, 6)
    prompts = [torch.tensor([text.token_ids(instruction)]) for instruction in tiny.INSTRUCTIONS]
    targets = {
        "actions": Quantiles.of(stats["action"], ACTION_VALUES).normalise(samples["actions"]),
        "proprio": Quantiles.of(stats["proprio"], tiny.SHAPE.proprio_values).normalise(samples["proprio"]),
        "objects": 10 * (samples["objects_m"] - samples["objects_m"].mean(axis=0)),
        "offsets": 10 * (samples["objects_m"] - samples["proprio"][:, None, :3]).reshape(-1, 6),
    }

    optimisers = _optimisers(nn.ModuleList([model, locator, offsets]))
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / WARM_UP_STEPS, 1, (1 - step / steps) / DECAY_SHARE)
        )
        for optimiser in optimisers
    ]
    losses = []
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Training", total=steps)
        for step in range(steps):
            rows = rng.integers(len(samples), size=BATCH)
            batch = {name: torch.tensor(values[rows], dtype=torch.float32) for name, values in targets.items()}
            keep = rng.choice(PRUNED_KEEPS) if rng.random() < PRUNED_BATCH_SHARE else 1.0
            token_ids = prompts[rng.integers(len(prompts)) if rng.random() < 0.5 else 0]

            prompt = Prompt(*(part.expand(BATCH, *part.shape[1:]) for part in model.prompt(token_ids)))
            visual = model.see(torch.from_numpy(samples["pixels"][rows])[:, None])
            kept = model.choose(visual, prompt, view_quotas(keep, 1, tiny.SHAPE.view_tokens, None))
            states = model.think(visual, kept, prompt, batch["proprio"])
            loss = F.l1_loss(model.head(states), batch["actions"])
            hints = F.l1_loss(locator(visual), batch["objects"]) + F.l1_loss(offsets(states.mean(1)), batch["offsets"])
            (loss + 0.5 * hints).backward()

            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            for optimiser, schedule in zip(optimisers, schedules, strict=True):
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
            losses.append(loss.item())
            progress.advance(bar)
            if (step + 1) % 250 == 0:
                progress.print(f"step {step + 1} of {steps}: L1 {np.mean(losses[-250:]):.4f}")
    return model, float(np.mean(losses[-250:]))


def _optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices; AdamW for embeddings, gains, biases and the narrow ends."""
    hidden = {
        module.weight: None
        for module in network.modules()
        if isinstance(module, nn.Linear) and min(module.weight.shape) >= 32
    }
    rest = [parameter for parameter in network.parameters() if parameter not in hidden]
    return [
        torch.optim.Muon(list(hidden), lr=MUON_RATE, weight_decay=0.02),
        torch.optim.AdamW(rest, lr=ADAM_RATE, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
    ]
