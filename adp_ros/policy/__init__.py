"""OpenVLA-OFT with ADP pruning. Needs torch; needs no ROS, MuJoCo or display."""

from adp_ros.policy.policy import Policy, Prediction
from adp_ros.policy.session import Session

__all__ = ["Policy", "Prediction", "Session"]
