"""Read, write, profile and replay rosbag2 bags. Needs no ROS."""
