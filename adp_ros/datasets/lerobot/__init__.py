"""The LeRobot v3 format, without the lerobot package."""
