"""The logic between a frame and the arm. It is given the time and returns values: no ROS, no torch, no clock."""

from adp_ros.control.gate import Gate

__all__ = ["Gate"]
