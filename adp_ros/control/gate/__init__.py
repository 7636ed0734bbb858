"""When to prune."""

from adp_ros.control.gate.interface import Gate

__all__ = ["Gate"]
