# The public OpenVLA-OFT checkpoints. One unit is 0.05 m or 0.5 rad per step at 20 Hz.
format: 1
made_for: libero
stats_keys: libero*
rate_hz: 20
views: [scene, wrist]
view_weights: [0.4, 0.6]
frame: base
linear_m_s_per_unit: 1.0
angular_rad_s_per_unit: 10.0
gripper_closed: 0
gripper_open: 1
proprio: libero
