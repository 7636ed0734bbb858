"""Tasks on the live graph. test_orders.py has the logic."""

import json
import signal
import subprocess
import sys

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Path
from std_msgs.msg import String

from adp_ros.ros import decode
from adp_ros.ros.robot import Robot

CUBE = "put the cube on the plate"


def test_each_way_to_give_a_task_and_each_way_that_one_ends(launch):
    graph = launch("keep_scene:=true", "settle_s:=1.5")
    graph.watch("planned_path", Path)
    graph.watch("task/result", DiagnosticArray)
    tasks = graph.node.create_publisher(String, "task", 1)
    graph.until(lambda: graph.seen["chunk"] and tasks.get_subscription_count())
    assert graph.status() == "home" and not graph.seen["planned_path"]

    tasks.publish(String(data=json.dumps({"instruction": "take the cube off the plate", "timeout_s": 2})))
    graph.until(lambda: graph.status("task"))
    assert graph.call("task/wait").message == "timeout"  # and no caller had to keep the time
    graph.until(lambda: graph.status() == "timeout")
    assert (graph.status("scored"), graph.status("episodes")) == ("false", "0")
    path_m = np.array([decode.pose(pose)[:3] for pose in graph.seen["planned_path"][0].poses])
    assert len(path_m) == 9 and np.abs(path_m[0] - [0, -0.44, 0.26]).max() < 0.01

    with Robot(graph.namespace) as robot:
        robot.call("stop")
        assert robot.do(CUBE) == ("stopped", "requested")
        robot.call("recover")
        robot.home()
    command = [sys.executable, "-m", "adp_ros", "do", CUBE, "--timeout", "90", "--namespace", graph.namespace, "--json"]
    assert json.loads(subprocess.check_output(command))["outcome"] == "settled"
    graph.until(lambda: graph.status() == "settled" and len(graph.seen["task/result"]) == 3)
    assert (graph.status("successes"), graph.status("episodes"), graph.status("seed")) == ("1", "1", "0")
    assert "Settled. The policy stopped" in graph.log.read_text()

    program = f"import rclpy, {Robot.__module__} as ours; rclpy.init()\n"
    program += f"with ours.Robot('{graph.namespace}') as robot: robot.do('go')"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as own_rclpy:
        graph.until(lambda: graph.status("task") == "go")
        own_rclpy.send_signal(signal.SIGINT)
        graph.until(lambda: graph.status("stop_reason") == "requested")
