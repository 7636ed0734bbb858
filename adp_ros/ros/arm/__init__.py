"""`arm:=ros`: any arm that has a Cartesian controller in ROS 2. Start at arm.py."""
