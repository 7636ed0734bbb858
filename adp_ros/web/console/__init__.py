"""The operator's page. It is given messages and the time, and needs no ROS."""
