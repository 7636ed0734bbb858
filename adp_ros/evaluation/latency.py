"""How long after its frame a chunk reaches the arm, in lock step."""

import statistics
from dataclasses import dataclass

from adp_ros.assembly import pruned_keep
from adp_ros.control.planner import Plan
from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.settings import Settings

MEASURED = "measured"
USUAL_S = 0.02  # about what the live graph takes with the bundled policy
GRAPH_S = 0.01  # what the live graph adds to the model's time
MAX_MS = 10_000
TIMED_CALLS = 9


@dataclass(frozen=True)
class Latency:
    full_s: float = USUAL_S
    pruned_s: float = USUAL_S

    def of(self, plan: Plan) -> float:
        return self.full_s if plan.kept is None else self.pruned_s

    @classmethod
    def parse(cls, text: str) -> "Latency":
        """Milliseconds: one number for all calls, or one for full calls and one for pruned ones."""
        cure = f"Give `{MEASURED}`, or milliseconds from 0 to {MAX_MS} as ALL or FULL,PRUNED, such as 90,45."
        try:
            values_ms = [float(part.strip().removesuffix("ms")) for part in text.split(",")]
        except ValueError:
            values_ms = []
        if len(values_ms) not in (1, 2) or not all(0 <= value_ms <= MAX_MS for value_ms in values_ms):
            raise AdpError(f"'{text}' is no latency. {cure}")
        return cls(values_ms[0] / 1e3, values_ms[-1] / 1e3)

    @classmethod
    def measure(cls, policy: Policy, settings: Settings, instruction: str) -> "Latency":
        """Once, and not in each call, so that episodes repeat and do not slow one another."""
        session = policy.session(settings.pruning)
        keep = pruned_keep(settings, policy.action_space)
        full_s = []
        pruned_s = []
        for _ in range(TIMED_CALLS):
            full_s.append(session.warm_up(instruction, [1.0]))
            pruned_s.append(session.warm_up(instruction, [keep]))
        return cls(round(GRAPH_S + statistics.median(full_s), 3), round(GRAPH_S + statistics.median(pruned_s), 3))
