"""Our topics and messages, discovery, and launching. `topics` and `decode` need no ROS."""
