"""Give the same moments to the live planner under several settings. `adp replay` and `adp check` both rest on this.

The settings take turns at each moment, so that a busy machine slows them all alike.
"""

import gc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from adp_ros.assembly import keeps_in_use, make_gate, make_planner
from adp_ros.bags.calls import Moment
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.planner import Plan
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.settings import Settings
from adp_ros.settings.schema import OF_WEIGHTS

MAX_PARAMETERS_TO_SHARE = 250e6  # a larger model may fill its device, so it is never loaded beside another
LIVE_SPARE_CORES = 2  # as in the inference node, since time and rounding depend on the number of threads


class Policies:
    """Loads each set of weights once. Keep no reference to a policy, or a large one cannot make way for the next."""

    def __init__(self) -> None:
        self.are_large = False
        self._loaded: dict[tuple[object, ...], Policy] = {}

    def get(self, settings: Settings) -> Policy:
        key = _weights_key(settings)
        if key not in self._loaded:
            if self.are_large:
                self._loaded.clear()
                gc.collect()  # compiled layers refer to themselves
            policy = Policy.from_settings(settings, spare_cores=LIVE_SPARE_CORES)
            parameters = sum(parameter.numel() for parameter in policy.model.parameters())
            self.are_large = self.are_large or parameters > MAX_PARAMETERS_TO_SHARE
            self._loaded[key] = policy
        return self._loaded[key]

    def space(self, settings: Settings) -> ActionSpace:
        space = self.get(settings).action_space
        if space is None:
            raise AdpError(
                "The checkpoint does not say what its numbers mean. Set action_space:= to a YAML file that states its "
                "units and frames. If it was trained in our convention, name its arm: `jaco2` or `kortex`."
            )
        return space


@dataclass
class Answers:
    """What one setting gave, with an item for each moment."""

    actions: list[Array] = field(default_factory=list)  # twists in the base frame, and the gripper
    pruned: list[bool] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    llm_gflops: list[float] = field(default_factory=list)
    model_ms: list[float] = field(default_factory=list)

    def add(self, plan: Plan, visual_tokens: int) -> None:
        self.actions.append(plan.chunk.actions)
        self.pruned.append(plan.kept is not None)
        self.tokens.append(visual_tokens if plan.kept is None else len(plan.kept))
        self.llm_gflops.append(plan.prediction.llm_flops / 1e9)
        self.model_ms.append(plan.model_s * 1e3)


class Contender:
    """One setting's planner, and its answers so far."""

    def __init__(self, policies: Policies, settings: Settings) -> None:
        policy = policies.get(settings)
        space = policies.space(settings)
        self.answers = Answers()
        self._visual_tokens = policy.visual_tokens
        self._keeps = keeps_in_use(settings, space)
        self._session = policy.session(settings.pruning)
        self._planner = make_planner(settings, self._session, space, make_gate(settings))

    def answer(self, moment: Moment) -> None:
        if not self.answers.actions:
            self._session.warm_up(moment.instruction, self._keeps)
        if moment.fresh:
            self._planner.reset()
        plan = self._planner.plan_after(
            moment.window, moment.stamp_s, moment.frames, moment.instruction, moment.proprio
        )
        self.answers.add(plan, self._visual_tokens)


def play(
    policies: Policies,
    all_settings: Sequence[Settings],
    read_moments: Callable[[], Iterable[Moment]],
    on_call: Callable[[], None] = lambda: None,
) -> list[Answers]:
    """Each setting's answers. Large models that differ run one after another, and the moments are read for each."""
    policies.get(all_settings[0])  # which tells how large they are
    groups: dict[tuple[object, ...], list[int]] = {}
    for number, settings in enumerate(all_settings):
        key = _weights_key(settings) if policies.are_large else ()
        groups.setdefault(key, []).append(number)
    answers: dict[int, Answers] = {}
    for numbers in groups.values():
        group = [all_settings[number] for number in numbers]
        answers.update(zip(numbers, _take_turns(policies, group, read_moments(), on_call), strict=True))
    return [answers[number] for number in sorted(answers)]


def _take_turns(
    policies: Policies, group: list[Settings], moments: Iterable[Moment], on_call: Callable[[], None]
) -> list[Answers]:
    contenders = [Contender(policies, settings) for settings in group]
    rng = np.random.default_rng(0)
    for moment in moments:
        for number in rng.permutation(len(contenders)):  # so that none always finds the caches warm
            contenders[number].answer(moment)
            on_call()
    return [contender.answers for contender in contenders]


def _weights_key(settings: Settings) -> tuple[object, ...]:
    return tuple(getattr(settings, name) for name in OF_WEIGHTS)
