"""OpenVLA-OFT with ADP pruning. Needs torch; needs no ROS, MuJoCo or display."""

from adp_ros.policy.policy import Policy, Prediction

__all__ = ["Policy", "Prediction"]
