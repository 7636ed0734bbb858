"""An operator's devices, as twists and buttons. Needs no ROS."""
