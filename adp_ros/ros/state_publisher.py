"""Wait for the driver's URDF, then become robot_state_publisher with it.

The launch file runs this with that program's path and its ROS arguments. Only the driver learns which arm is connected,
and Humble's robot_state_publisher takes a URDF only as a parameter, at its start.
"""

import json
import os
import sys
from contextlib import suppress

import rclpy
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String

from adp_ros.processes import die_with_parent
from adp_ros.ros import topics
from adp_ros.ros.node import LATCHED


def wait_for_urdf() -> str:
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("robot_state_publisher")
    received: list[String] = []
    node.create_subscription(String, topics.ROBOT_DESCRIPTION, received.append, LATCHED)
    try:
        while not received:
            rclpy.spin_once(node, timeout_sec=0.2)  # so that Ctrl-C is heard
    finally:
        node.destroy_node()
        rclpy.shutdown()
    return str(received[0].data)


def main(program: str, arguments: list[str]) -> None:
    die_with_parent()
    quoted_urdf = json.dumps(wait_for_urdf(), ensure_ascii=False)  # ROS reads the value as YAML
    os.execv(program, [program, *arguments, "--ros-args", "-p", f"robot_description:={quoted_urdf}"])


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(sys.argv[1], sys.argv[2:])
