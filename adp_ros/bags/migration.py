"""What the settings in older bags and trials mean today."""

from collections.abc import Mapping
from typing import Any

SIGNALS_NOTE = "It was made with gate signals, which changed when calls were pruned and how they were played."


def had_signals(stored: Mapping[str, Any]) -> bool:
    """Whether a run used the anchor or the other signals, which no gate has now."""
    if "gate_signals" not in stored:
        return False
    signals = str(stored["gate_signals"])  # trials store every value as text
    if signals == "None":
        return bool(stored["gate"] == "guarded")
    return signals.lower() != "none"


def upgraded_run(run: dict[str, Any]) -> dict[str, Any]:
    """A bag's `run` message, with what older ones lack. They all ran ADP and one of our gates."""
    settings = {"pruning": "adp"} | run["settings"]
    code = {"gate": settings["gate"], "pruning": settings["pruning"]}
    return {"code": code} | run | {"settings": settings}
