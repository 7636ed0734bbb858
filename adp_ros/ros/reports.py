"""What the inference node says about itself: enough to profile and replay a run from its messages alone."""

import itertools
import time
from typing import TYPE_CHECKING, Any

from adp_ros.assembly import code_in_use
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.planner import Plan, Planner
from adp_ros.files import user_path
from adp_ros.ros.decode import FORMAT
from adp_ros.ros.encode import since_ms
from adp_ros.settings import Settings

if TYPE_CHECKING:
    from adp_ros.policy import Policy

MODEL_STAGES = ("preprocessing", "vision", "scoring", "llm")


def run(settings: Settings, policy: "Policy", space: ActionSpace, instruction: str) -> dict[str, Any]:
    shown = settings.without_passwords().values()
    for name in ("checkpoint", "action_space"):  # so that a replay finds them from any folder
        if shown[name] and (path := user_path(shown[name])).exists():
            shown[name] = str(path.absolute())
    if settings.dtype == "auto":
        shown["dtype"] = str(policy.model.llama.embed_tokens.dtype).removeprefix("torch.")
    return {
        "adp_format": FORMAT,
        "settings": shown,
        "fingerprint": policy.fingerprint,
        "code": code_in_use(settings),
        "device": str(policy.device),
        "instruction": instruction,
        "rate_hz": space.rate_hz,
        "views": space.views,
    }


def trace(
    policy: "Policy",
    planner: Planner,
    plan: Plan,
    instruction: str,
    frames_s: list[float],
    came_s: float,
    sent_s: float,
    ahead_s: float,
) -> dict[str, object]:
    """`came_s` and `sent_s` are by our clock, which is `ahead_s` ahead of the stamps'."""
    from adp_ros.policy.preprocess import CROP_SIDE

    stamp_s, prediction = plan.chunk.stamp_s, plan.prediction
    started_s = plan.started_s - time.perf_counter() + time.time() - ahead_s
    came_s, sent_s = came_s - ahead_s, sent_s - ahead_s
    ends_s = itertools.accumulate(prediction.stages_s[stage] for stage in MODEL_STAGES)
    tokens = len(plan.kept) if plan.kept else policy.visual_tokens
    return {
        "pruned": plan.kept is not None,
        "reason": plan.reason,
        "tokens": tokens,
        "full_tokens": policy.visual_tokens,
        "model_ms": f"{plan.model_s * 1e3:.3f}",
        "node_ms": since_ms(came_s, sent_s),
        "kept": " ".join(map(str, plan.kept or [])),
        "grid": policy.shape.grid,
        "crop": f"{CROP_SIDE if planner.space.center_crop else 1:.5f}",
        "delta_m": f"{plan.travel_m:.5f}",
        "llm_gflops": policy.shape.llm_flops(prediction.sequence) / 1e9,
        "full_llm_gflops": policy.shape.llm_flops(prediction.sequence - tokens + policy.visual_tokens) / 1e9,
        "received_ms": since_ms(stamp_s, came_s),
        "started_ms": since_ms(stamp_s, started_s),
        **{f"{stage}_end_ms": since_ms(stamp_s, started_s + s) for stage, s in zip(MODEL_STAGES, ends_s, strict=True)},
        "sent_ms": since_ms(stamp_s, sent_s),
        "instruction": instruction,
        "fresh": plan.fresh,
        "frames_ms": since_ms(stamp_s, *frames_s),
        "seen_ms": since_ms(stamp_s, *(series.seen_s for series in planner.history.series)),
    }
