"""Other ROS programs join a running graph and leave or are killed: `python tools/measure_churn.py [COUNT]`."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

AT_ONCE = 3


def visit(namespace, ready):
    """An ordinary program, with shared memory, which watches the pictures and the arm."""
    import rclpy
    from geometry_msgs.msg import TwistStamped
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import CompressedImage, Image

    rclpy.init()
    node = rclpy.create_node(f"visitor_{os.getpid()}", namespace=namespace)
    qos = random.choice([10, qos_profile_sensor_data])
    node.create_subscription(Image, "camera/scene/image_raw", lambda _: None, qos, raw=True)
    node.create_subscription(CompressedImage, "camera/scene/image_raw/compressed", lambda _: None, qos, raw=True)
    node.create_subscription(TwistStamped, "commanded_twist", lambda _: os.write(ready, b"x"), qos, raw=True)
    end_s = time.monotonic() + random.uniform(0.5, 1.5)
    while time.monotonic() < end_s:
        rclpy.spin_once(node, timeout_sec=0.05)
    if random.random() < 0.5:
        os.kill(os.getpid(), signal.SIGKILL)
    node.destroy_node()
    rclpy.shutdown()


def visitors(namespace, count):
    """Forked from one process that has the imports, or starting Python would take both cores."""
    import geometry_msgs.msg  # noqa: F401
    import rclpy.node  # noqa: F401
    import sensor_msgs.msg  # noqa: F401

    running, tally = {}, Counter()
    for number in range(count + AT_ONCE):
        if len(running) == AT_ONCE or number >= count:
            pid, status = os.wait()
            with open(running.pop(pid), "rb") as heard:
                tally["heard the driver"] += bool(heard.read(1))
            tally["killed" if os.WIFSIGNALED(status) else "left"] += 1
        if number < count:
            read_end, write_end = os.pipe()
            if not (pid := os.fork()):
                visit(namespace, write_end)
                os._exit(0)
            os.close(write_end)
            running[pid] = read_end
    print(dict(tally))


def main(count="1000"):
    import numpy as np
    from live import Graph

    from adp_ros.ros.client import connected
    from adp_ros.ros.decode import report
    from adp_ros.settings import resolve

    plain = os.environ | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_LOCALHOST_ONLY": "1"}
    with (
        connected(resolve({})),
        tempfile.TemporaryDirectory() as folder,
        closing(Graph(Path(folder), "duration:=100000")) as graph,
    ):
        graph.until(graph.moving)
        others = subprocess.Popen([sys.executable, __file__, "visitors", graph.namespace, count], env=plain)
        stops = []
        while others.poll() is None:
            graph.wait(0.5)
            for topic in ("measured_pose", "commanded_twist", "trace"):
                del graph.seen[topic][:-1]
            if graph.status() == "stopped":
                stops.append(graph.status("stop_reason"))
                graph.until(lambda: graph.call("start").success)
        status = report(graph.seen["status"][-1])
        print(f"Stops: {stops}. Episodes: {status['successes']} of {status['episodes']}.")
        print(f"The longest time between chunks: {np.diff(graph.stamps_s('chunk')).max():.2f} s.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["visitors"]:
        visitors(sys.argv[2], int(sys.argv[3]))
    else:
        main(*sys.argv[1:])
