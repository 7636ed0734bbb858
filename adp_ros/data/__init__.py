"""Bags, and what our messages mean. Needs no ROS."""
