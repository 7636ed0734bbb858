"""What the inference node says about itself: enough to profile and replay a run from its messages alone."""

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.planner import Plan, Planner
from adp_ros.files import user_path
from adp_ros.ros.decode import FORMAT
from adp_ros.ros.encode import since_ms
from adp_ros.settings import Settings

if TYPE_CHECKING:
    from adp_ros.policy.policy import Policy

MODEL_STAGES = ("preprocessing", "vision", "scoring", "llm")


class CallTimes(NamedTuple):
    frame_stamps_s: list[float]  # by the robot's clock, scene first
    received_s: float  # by our clock
    sent_s: float  # by our clock
    clock_ahead_s: float  # how far our clock is ahead of the robot's


def run(
    settings: Settings, policy: "Policy", space: ActionSpace, instruction: str, code: dict[str, str]
) -> dict[str, Any]:
    """What the `run` topic carries. `settings` are those that the planner was made from."""
    shown = settings.without_passwords().values()
    for name in ("checkpoint", "action_space"):  # so that a replay finds them from any folder
        if shown[name] and user_path(shown[name]).exists():
            shown[name] = str(user_path(shown[name]).absolute())
    if settings.dtype == "auto":
        shown["dtype"] = str(policy.model.llama.embed_tokens.dtype).removeprefix("torch.")
    return {
        "adp_format": FORMAT,
        "settings": shown,
        "fingerprint": policy.fingerprint,
        "code": code,
        "device": str(policy.device),
        "instruction": instruction,
        "rate_hz": space.rate_hz,
        "views": space.views,
    }


def trace(
    policy: "Policy", planner: Planner, plan: Plan, instruction: str, pruning: str, times: CallTimes
) -> dict[str, object]:
    """What the `trace` topic carries about one call. Its moments are milliseconds after the frame's stamp."""
    from adp_ros.policy.preprocess import CROP_SIDE

    stamp_s = plan.chunk.stamp_s
    prediction = plan.prediction
    started_s = plan.started_s - time.perf_counter() + time.time() - times.clock_ahead_s
    received_s = times.received_s - times.clock_ahead_s
    sent_s = times.sent_s - times.clock_ahead_s

    stage_ends = {}
    elapsed_s = 0.0
    for stage in MODEL_STAGES:
        elapsed_s += prediction.stages_s[stage]
        stage_ends[f"{stage}_end_ms"] = since_ms(stamp_s, started_s + elapsed_s)

    tokens = len(plan.kept) if plan.kept else policy.visual_tokens
    full_sequence = prediction.sequence - tokens + policy.visual_tokens
    crop_side = CROP_SIDE if planner.space.center_crop else 1
    seen_s = [series.seen_s for series in planner.history.series]
    return {
        "pruned": plan.kept is not None,
        "reason": plan.reason,
        "pruning": pruning,
        "tokens": tokens,
        "full_tokens": policy.visual_tokens,
        "model_ms": f"{plan.model_s * 1e3:.3f}",
        "node_ms": since_ms(received_s, sent_s),
        "kept": " ".join(map(str, plan.kept or [])),
        "grid": policy.shape.grid,
        "crop": f"{crop_side:.5f}",
        "delta_m": f"{plan.travel_m:.5f}",
        "llm_gflops": prediction.llm_flops / 1e9,
        "full_llm_gflops": policy.shape.llm_flops(full_sequence) / 1e9,
        "received_ms": since_ms(stamp_s, received_s),
        "started_ms": since_ms(stamp_s, started_s),
        **stage_ends,
        "sent_ms": since_ms(stamp_s, sent_s),
        "instruction": instruction,
        "fresh": plan.fresh,
        "frames_ms": since_ms(stamp_s, *times.frame_stamps_s),
        "seen_ms": since_ms(stamp_s, *seen_s),
    }
