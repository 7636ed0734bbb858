"""Safety figures: `python tools/measure_safety.py faults jaco2|kortex [REPEATS]`, or `soak [MINUTES]`."""

import gc
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
from rigs import RIGS, Jaco2Rig, build_sdk
from station import FAULTS, Station

from adp_ros.ros.client import connected
from adp_ros.settings import resolve
from adp_ros.sim import task


def faults(folder, kind, repeats="5"):
    with (
        closing(RIGS[kind](folder, build_sdk(folder))) as rig,
        ExitStack() as stack,
    ):
        station = None
        for name, (reason, _, _) in FAULTS.items():
            times_s, reasons = [], set()
            for _ in range(int(repeats)):
                station = station or stack.enter_context(closing(Station(folder, rig)))
                times_s.append(station.suffer(name))
                station.wait(0.3)
                reasons.add(station.status("stop_reason"))
                if reason is None:
                    station = stack.close()
            command_ms, arm_ms = np.array(times_s, float).max(axis=0) * 1e3
            print(f"{name:<30} command {command_ms:4.0f} ms, arm {arm_ms:4.0f} ms, {', '.join(reasons)}", flush=True)


def soak(folder, minutes="30"):
    ticks_s, points_s, outcomes, memory_mb = [], [], [], []
    with closing(Jaco2Rig(folder, build_sdk(folder))) as rig, closing(Station(folder, rig)) as station:
        end_s = time.monotonic() + 60 * float(minutes)
        while time.monotonic() < end_s:
            station.reset(seed=40_000 + len(outcomes))
            station.start()
            first, limit_s = rig.arm.pushed, time.monotonic() + task.TIME_LIMIT_S
            while not (station.succeeded() or station.status() == "stopped" or time.monotonic() > limit_s):
                station.wait(0.1)
            outcomes.append("success" if station.succeeded() else station.status("stop_reason") or "timeout")
            pushed = range(max(first, rig.arm.pushed - 1990), rig.arm.pushed)
            points_s += np.diff([rig.arm.pushed_s[i % 2000] for i in pushed]).tolist()
            ticks_s += np.diff(station.stamps_s("measured_pose")).tolist()
            station.call("stop")
            station.wait(0.2)
            for topic in ("measured_pose", "commanded_twist", "chunk", "trace"):
                del station.seen[topic][:-1]
            processes = {name: psutil.Process(pid) for name, pid in station.pids().items()}
            processes["owner"] = processes["driver"].children()[0]
            memory_mb.append({name: round(p.memory_info().rss / 1e6) for name, p in processes.items()})
    for name, periods_s in (("driver's tick", ticks_s), ("points at the arm", points_s)):
        print(name, "p50, p99, max ms:", (np.percentile(periods_s, [50, 99, 100]) * 1e3).round(1))
    print("queued points p99, max:", np.percentile(rig.depths, [99, 100]))
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    for share in (0.1, 0.5, 1):
        print(f"MB after {share:.0%}:", memory_mb[round(share * (len(memory_mb) - 1))])


if __name__ == "__main__":
    gc.freeze()  # a full collection would silence the doubles in this process
    with connected(resolve({})), tempfile.TemporaryDirectory() as scratch:
        {"faults": faults, "soak": soak}[sys.argv[1]](Path(scratch), *sys.argv[2:])
