"""The LeRobot format, without the lerobot package."""
