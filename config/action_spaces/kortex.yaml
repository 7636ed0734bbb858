# Our own convention, on a Gen3. docs/checkpoints.md describes each field.
# chunk_steps and normalisation are left out, since this file cannot know how a checkpoint was trained.
format: 1
made_for: real
arm: kortex
rate_hz: 10
views: [scene]
frame: base
linear_m_s_per_unit: 1.0
angular_rad_s_per_unit: 1.0
gripper_closed: 0
gripper_open: 1
proprio: jaco2
