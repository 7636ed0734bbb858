# A Gen3 under ros2_kortex, with its twist_controller active. docs/ros-arms.md lists what else a profile can say.
# The arm turns about the tool that is set in its web app, so give that tool's transform as tool_offset.
controller: ros2_kortex
command_topic: /twist_controller/commands
base_frame: base_link
tool_frame: end_effector_link
