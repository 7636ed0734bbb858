<?xml version="1.0"?>
<package format="3">
  <name>adp_ros</name>
  <version>0.1.0</version>
  <description>Drive a Kinova Jaco2 with OpenVLA-OFT and ADP visual-token pruning.</description>
  <maintainer email="maintainers@adp-ros.invalid">adp_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- torch, MuJoCo and the other Python libraries come from `make setup`, which pins them. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rmw_fastrtps_cpp</exec_depend>
  <exec_depend>robot_state_publisher</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
