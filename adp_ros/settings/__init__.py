"""Every setting, defined once in `schema.py`, and read from what a user typed by `resolve`.

`ros2 launch` imports this package in the system's Python, so it may use only the standard library and PyYAML.
"""

from adp_ros.settings.reading import parse_arguments, resolve, stated
from adp_ros.settings.schema import CAMERAS, SPECS, Settings

__all__ = ["CAMERAS", "SPECS", "Settings", "parse_arguments", "resolve", "stated"]
