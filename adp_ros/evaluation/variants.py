"""The changes to the user's settings that an evaluation compares."""

from dataclasses import dataclass, field, replace
from typing import Any

from adp_ros.assembly import make_gate
from adp_ros.control.gate import Gate
from adp_ros.control.gate.motion import MotionGate
from adp_ros.evaluation.latency import Latency
from adp_ros.plugins import GATES
from adp_ros.settings import Settings
from adp_ros.settings.schema import GATE_OPTIONS


@dataclass(frozen=True)
class Variant:
    """With no arguments, it is the user's settings as they are."""

    settings: dict[str, Any] = field(default_factory=dict)
    gate_changes: dict[str, Any] = field(default_factory=dict)  # fields of GateConfig, for one of our gates
    stress: str = "none"  # or moved, held, shifted or dim
    latency: Latency = field(default_factory=Latency)

    def apply(self, settings: Settings) -> Settings:
        """Naming a gate also clears the user's gate options."""
        changes: dict[str, Any] = dict.fromkeys(GATE_OPTIONS) if "gate" in self.settings else {}
        return replace(settings, **changes | self.settings)

    def make_gate(self, settings: Settings, seed: int) -> Gate:
        """A new one. Ours draw their random numbers from the seed, and a lab's is used as it is."""
        settings = self.apply(settings)
        gate = make_gate(settings)
        if GATES.is_ours(settings.gate) and isinstance(gate, MotionGate):
            return MotionGate(replace(gate.config, **self.gate_changes, seed=seed))
        return gate

    def code(self, user_code: dict[str, str]) -> dict[str, str]:
        """Which gate and pruning method it runs, given those that the user's settings run."""
        code = {part: self.settings.get(part, identity) for part, identity in user_code.items()}
        for name, value in self.gate_changes.items():
            code["gate"] += f" {name}={value}"
        return code


def unpruned(stress: str = "none") -> Variant:
    """The baseline, which runs none of a lab's gate or pruning method."""
    return Variant({"gate": "off", "pruning": "adp"}, stress=stress)


def control_gate(rule: str, pruned_share: float, keep: float) -> Variant:
    """A gate that ignores the arm. Its rule is `random` or `periodic`."""
    gate_changes = {"rule": rule, "random_share": pruned_share, "max_consecutive": None}
    return Variant({"gate": "repo", "keep": keep}, gate_changes)
