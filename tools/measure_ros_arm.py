"""Frame to command, and stop times, on a stand-in controller: `python tools/measure_ros_arm.py [ros2_kortex]`."""

import gc
import os
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from controllers import controller_rig
from station import Station

from adp_ros.cli.main import main
from adp_ros.ros.client import connected
from adp_ros.settings import resolve

RUN_S = 15


def measure(folder, kind):
    with controller_rig(kind, folder) as rig, closing(Station(folder, rig, "record:=bag", "settle_s:=60")) as station:
        station.start()
        station.wait(RUN_S)
        driver = psutil.Process(station.pids()["driver"])
        faults = {
            "stop called": lambda: station.call("stop"),
            "pose silent": lambda: setattr(rig, "reporting", False),
            "SDK process killed": lambda: driver.children()[0].kill(),
            "driver killed": lambda: os.kill(driver.pid, signal.SIGKILL),
        }
        for name, cause in faults.items():
            station.call("stop")
            station.reset()
            station.start()
            began_s = time.monotonic()
            cause()
            station.wait(1)
            print(f"{name:<20} arm {max(rig.moved_s - began_s, 0) * 1e3:4.0f} ms", flush=True)
            rig.reporting = True
    main(["profile", str(folder / "bag")])


if __name__ == "__main__":
    gc.freeze()  # a full collection would silence the stand-in in this process
    with connected(resolve({}), shared_memory=True), tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), sys.argv[1] if len(sys.argv) > 1 else "ros2_kortex")
