# Any controller that takes a TwistStamped in m/s and rad/s, in the frame of the pose that it reports.
# docs/ros-arms.md lists what else a profile can say, such as the gripper.
controller: twist
command_topic: /cmd_twist
pose_topic: /current_pose
