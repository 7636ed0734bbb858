# MoveIt Servo, on Humble or Jazzy. It needs `command_in_type: speed_units`.
# Its services and status are found beside the command topic. docs/ros-arms.md lists what else a profile can say.
controller: servo
command_topic: /servo_node/delta_twist_cmds
base_frame: base_link
tool_frame: tool0
