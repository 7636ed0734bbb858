"""A topic's rate and jitter, also on a simulator's clock, which starts late and may be set back."""

from array import array
from typing import Any

import numpy as np

MAX_DISORDER_NS = 10**9  # A recorder stores messages slightly out of order. A longer step back is a new run.
MAX_PAUSE_NS = 24 * 3600 * 10**9  # A longer step forward is a change between simulated and wall-clock time.


def rate(times_ns: "array[int]") -> dict[str, Any]:
    """The times are in the order of the file. Where the clock jumps, that gap counts for nothing."""
    known_ns = np.frombuffer(times_ns, np.int64)
    known_ns = known_ns[known_ns != 0]  # Simulated time is 0 until the first /clock message.
    steps_ns = np.diff(known_ns)
    jumps = np.flatnonzero((steps_ns < -MAX_DISORDER_NS) | (steps_ns > MAX_PAUSE_NS))
    runs_ns = np.split(known_ns, jumps + 1)
    gaps_ms = np.concatenate([np.diff(np.sort(run_ns)) for run_ns in runs_ns]) / 1e6
    if not gaps_ms.any():
        return {"count": len(times_ns), "rate_hz": 0.0, "jitter_ms": 0.0}
    return {"count": len(times_ns), "rate_hz": float(1e3 / gaps_ms.mean()), "jitter_ms": float(gaps_ms.std())}
