"""Play one simulated episode with the policy, and count what it cost."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import cache

from adp_ros.assembly import check_space, code_in_use, make_planner
from adp_ros.control.planner import Plan
from adp_ros.control.poses import Array
from adp_ros.display.token_overlay import TokenOverlay
from adp_ros.display.video import Video
from adp_ros.errors import AdpError
from adp_ros.evaluation.outcomes import Outcome
from adp_ros.evaluation.rollout import Scene, SimRollout
from adp_ros.evaluation.variants import Variant
from adp_ros.plugins import TASKS
from adp_ros.policy import Policy
from adp_ros.policy.preprocess import CROP_SIDE
from adp_ros.settings import Settings


@dataclass(frozen=True)
class EpisodeOrder:
    """All that any process needs to play an episode."""

    variant: Variant
    scene: Scene
    setting: str  # a hash of all that decides the episode but its seed
    code: dict[str, str]  # the gate, pruning method and task, as they were when the evaluation began

    @property
    def key(self) -> tuple[str, str, int]:
        """That of its outcome."""
        return self.setting, self.scene.task_name, self.scene.seed


class Player:
    """One process's policy and simulator."""

    def __init__(self, settings: Settings) -> None:
        self.policy = Policy.from_settings(settings)
        self.space = check_space(settings, self.policy.action_space, self.policy.own_action_space)
        if self.space.made_for == "real":
            raise AdpError(
                "This policy was made for a real arm and its camera, so its score in our simulator would mean "
                "nothing. Use `adp check` on your own episodes, or `adp trials` on the arm."
            )
        self._settings = settings
        self._rollout: SimRollout | None = None  # made when needed, since workers may play every episode
        # A lab's file is loaded only once, so it is also identified only once, whatever is edited later.
        self._user_code = code_in_use(settings)
        self._identify_task = cache(TASKS.identify)

    def close(self) -> None:
        if self._rollout:
            self._rollout.close()

    def code(self, variant: Variant, scene: Scene) -> dict[str, str]:
        """Which gate, pruning method and task this process runs for an episode."""
        return variant.code(self._user_code) | {"task": self._identify_task(scene.task)}

    def play(self, order: EpisodeOrder, video: Video | None = None) -> Outcome:
        variant = order.variant
        scene = order.scene
        if self.code(variant, scene) != order.code:
            raise AdpError("A file of your gate, pruning method or task was edited during the run. Start it again.")
        if self._rollout is None:
            self._rollout = SimRollout()

        started_s = time.perf_counter()
        settings = variant.apply(self._settings)
        seed = hash((scene.seed, *scene.task_name.encode())) % 2**32  # of whole numbers, so the same in any process
        session = self.policy.session(settings.pruning, seed)
        planner = make_planner(settings, session, self.space, variant.make_gate(self._settings, seed))
        overlay = TokenOverlay()
        plans: list[Plan] = []

        def on_plan(plan: Plan, frame: Array) -> None:
            plans.append(plan)
            if video:
                stamp_s = plan.chunk.stamp_s
                crop_side = CROP_SIDE if self.space.center_crop else 1
                overlay.add(stamp_s, plan.kept or [], self.policy.shape.grid, crop_side)
                video.add(stamp_s, overlay.dim(frame), f"Simulator | {scene.instruction} | {plan.reason}")

        ending = self._rollout.play(scene, variant, planner, settings, on_plan)
        visual_tokens = self.policy.visual_tokens
        dropped_tokens = [visual_tokens - len(plan.kept) for plan in plans if plan.kept is not None]
        return Outcome(
            setting=order.setting,
            task=scene.task_name,
            seed=scene.seed,
            outcome=ending.outcome,
            time_s=ending.time_s,
            calls=len(plans),
            pruned_calls=len(dropped_tokens),
            dropped_calls=sum(dropped_tokens) / visual_tokens,
            llm_gflops=sum(plan.prediction.llm_flops for plan in plans) / 1e9,
            wall_s=time.perf_counter() - started_s,
            reasons=dict(Counter(plan.reason for plan in plans)),
            code=order.code,
            reaction_s=ending.reaction_s,
        )
