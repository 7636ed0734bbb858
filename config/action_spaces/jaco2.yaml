# Our own convention. docs/checkpoints.md describes each field.
format: 1
made_for: real
rate_hz: 10
views: [scene]
frame: base
linear_m_s_per_unit: 1.0
angular_rad_s_per_unit: 1.0
gripper_closed: 0
gripper_open: 1
proprio: jaco2
