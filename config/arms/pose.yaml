# A controller that follows a PoseStamped target. docs/ros-arms.md lists what else a profile can say.
# These are the topics of cartesian_controllers, which needs `solver.publish_state_feedback: true`.
# CRISP's are /target_pose and /current_pose.
controller: pose
command_topic: /cartesian_motion_controller/target_frame
pose_topic: /cartesian_motion_controller/current_pose
