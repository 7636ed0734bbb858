"""The driver's clock: 100 ticks a second, of which one may come early so that a new chunk need not wait."""

from collections.abc import Callable

from adp_ros.control.tracking import TICK_S
from adp_ros.ros.node import GraphNode

TICK_NS = round(TICK_S * 1e9)
STRETCH_NS = 3_000_000  # After an early tick, the next few are this much longer, until the lead is used up.


class Ticker:
    """The mean rate stays exact, since the controller and the simulator count TICK_S for each tick."""

    def __init__(self, node: GraphNode, tick: Callable[[], None]) -> None:
        self._tick = tick
        self._lead_ns = 0
        self._timer = node.every(TICK_S, self._on_timer)

    def tick_now(self) -> None:
        """In place of the next tick. It does nothing if that is due anyway, or the last early one was too recent."""
        wait_ns = self._timer.time_until_next_call()
        if self._lead_ns or wait_ns <= 0:
            return
        self._lead_ns = wait_ns + self._timer.timer_period_ns - TICK_NS
        self._choose_period()
        self._timer.reset()
        self._on_timer()

    def _on_timer(self) -> None:
        self._choose_period()
        self._tick()

    def _choose_period(self) -> None:
        """A timer fixes its next call before it runs its callback, so this holds from the call after that."""
        stretch_ns = min(self._lead_ns, STRETCH_NS)
        self._lead_ns -= stretch_ns
        self._timer.timer_period_ns = TICK_NS + stretch_ns
