"""The gates that `gate:=` names. Each takes any fields of GateConfig as changes."""

from dataclasses import replace
from typing import Any

from adp_ros.control.gate.motion import GateConfig, MotionGate

# Reuse drops nothing, so it needs no full windows, and one full call brings all that it remembers up to date.
GUARDED_FOR_REUSE = {"rule": "always", "max_consecutive": None, "brief_guards": True}


class PresetGate(MotionGate):
    preset_config: GateConfig

    def __init__(self, **changes: Any) -> None:
        super().__init__(replace(self.preset_config, **changes))


class OffGate(PresetGate):
    preset_config = GateConfig(rule="never")


class PaperGate(PresetGate):
    """As in the ADP paper's experiments."""

    preset_config = GateConfig(source="commanded", warm_up=2, tie_is_minimum=True)


class RepoGate(PresetGate):
    """As in the ADP authors' code."""

    preset_config = GateConfig()


class GuardedGate(PresetGate):
    """Ours."""

    preset_config = GateConfig(rule="mean", mean_share=0.75, guards=True)
