# Every setting of the graph. Give one as `name:=value`, or several in a `params_file:=` of `name: value` lines.
# Each is also a read-only ROS parameter of the nodes. An empty default means "not set".

arm:
  description: Which arm to drive. `jaco2` is on USB, and `kortex` is a Gen3.
  default: sim
  choices: [sim, jaco2, kortex]
checkpoint:
  description: An OpenVLA-OFT folder or Hub name. Not set, the bundled policy.
  default: ""
instruction:
  description: The task, in words. Not set, the one that the action space names.
  default: ""
camera:
  description: A device, video file or URL for the scene view. Not set, the simulator's camera.
  default: ""
camera_topic:
  description: An Image or CompressedImage topic for the scene view, in place of `camera`.
  default: ""
  topic: true
gate:
  description: When to prune.
  default: guarded
  choices: ["off", paper, repo, guarded]
keep:
  description: The share of visual tokens that a pruned call keeps. Not set, what the action space names, usually 0.5.
  default: ""
  number: [0.001, 1.0]
replan_steps:
  description: Steps between looks. 8 is the paper's open loop.
  default: 1
  integer: [1, 8]
action_space:
  description: What the checkpoint's numbers mean, as a name or a YAML file. Not set, the checkpoint's own.
  default: ""
workspace:
  description: The box that the tool stays in, as x_min,x_max,y_min,y_max,z_min,z_max in metres in the base frame. A real arm needs one.
  default: ""
  box: true
stats_key:
  description: Which data set's statistics to use, if the checkpoint has several.
  default: ""
compute:
  description: The torch device. `auto` is CUDA if there is a GPU.
  default: auto
dtype:
  description: The model's precision. `auto` is bfloat16 on CUDA and float32 on a CPU. The 8-bit ones are lossy.
  default: auto
  choices: [auto, float32, bfloat16, float8, int8]
record:
  description: A new folder to record a bag in.
  default: ""
duration:
  description: Seconds to run once all nodes are ready, repeating episodes. Not set, one episode.
  default: ""
  number: [0.001, 1000000000.0]
seed:
  description: Places the simulator's objects. Episode n uses seed + n.
  default: 0
  integer: [0, 2147483647]
params_file:
  description: A YAML file of these settings. Arguments override it.
  default: ""
namespace:
  description: The ROS namespace of all nodes, topics and services.
  default: adp

distractors:
  description: Whether the simulator's table holds every task's objects. Not set, only for the bundled policy.
  default: ""
  flag: true
role:
  description: Which nodes run here. `robot` and `policy` split them over two machines, and `teleop` has no policy.
  default: all
  choices: [all, robot, policy, teleop]
peer:
  description: With role robot or policy, the other machine's IPv4 address. Not set, only this machine is searched.
  default: ""
console:
  description: Where the operator's page listens, as HOST, PORT or HOST:PORT, or `off`. Any but loopback needs ADP_TOKEN.
  default: 127.0.0.1
camera_pose:
  description: The scene camera's optical frame in the base frame, as x,y,z and a rotation vector. It lets the console draw the chunk.
  default: ""
  pose: true
camera_intrinsics:
  description: The scene camera's fx,fy,cx,cy in pixels, at 640x480. It goes with camera_pose.
  default: ""
  intrinsics: true
device:
  description: What the operator steers with. Not set, the keyboard for teleop, and nothing beside a policy.
  default: ""
  choices: [keyboard, gamepad, spacemouse, joystick, script]
device_topic:
  description: The Joy topic of a gamepad or SpaceMouse. Not set, /joy or /spacenav/joy.
  default: ""
  topic: true
operator_yaw_deg:
  description: Where the operator faces, anticlockwise from the base frame's +y, so that forward is away from them.
  default: 0.0
  number: [-360.0, 360.0]
dataset:
  description: The folder that demonstrations are added to.
  default: ""
episodes:
  description: End after this many more saved demonstrations.
  default: ""
  integer: [1, 1000000]
record_frames:
  description: Whether a recording holds the frames that the model saw, which `adp replay` needs.
  default: "true"
  flag: true
dry_run:
  description: Run everything and show the commands, but never take control of the arm.
  default: "false"
  flag: true
start_pose:
  description: Where the home service goes, as x,y,z in metres and a rotation vector in radians. `adp bringup` teaches it.
  default: ""
  pose: true
table_z_m:
  description: The table's height in the base frame. The tool stays 4 cm above it, which clears the fingertips.
  default: 0.0
  number: [-2.0, 2.0]
gripper_open_rad:
  description: How far a real arm's fingers open. 0 is wide open, and 1.4 closed.
  default: 0.0
  number: [0.0, 1.2]
sdk:
  description: The folder of Kinova's Gen2 SDK. Not set, the usual places and LD_LIBRARY_PATH.
  default: ""
address:
  description: A Gen3's address. Its password comes from the environment variable KORTEX_PASSWORD.
  default: ""
wrist_camera:
  description: Like `camera`, for the wrist view.
  default: ""
wrist_camera_topic:
  description: Like `camera_topic`, for the wrist view.
  default: ""
  topic: true
camera_timeout_s:
  description: How long a camera may send nothing before the arm stops.
  default: 0.25
  number: [0.1, 2.0]
max_frame_age_s:
  description: A camera whose frames are all older than this when they come stops the arm.
  default: 0.4
  number: [0.05, 5.0]
camera_clock:
  description: Whose clock stamps a camera topic's frames. With `own`, its quickest frame counts as fresh, so a steady lag goes unseen.
  default: shared
  choices: [shared, own]
gate_rule:
  description: Replaces the preset's motion rule.
  default: ""
  choices: [extrema, mean, ema]
gate_between:
  description: Replaces what the extrema rule does between the extremes.
  default: ""
  choices: [prune, hold]
gate_distance:
  description: Replaces how the preset measures a window's travel.
  default: ""
  choices: [net, path]
gate_source:
  description: Replaces which poses the preset's rule reads.
  default: ""
  choices: [commanded, measured]
blend:
  description: How overlapping chunks combine. `mean` halves a chunk's weight for each newer one.
  default: mean
  choices: [mean, newest]
max_speed_m_s:
  description: The tool's speed limit.
  default: 0.2
  number: [0.001, 0.2]
max_turn_rad_s:
  description: The tool's angular speed limit.
  default: 1.0
  number: [0.001, 1.07]
max_acceleration_m_s2:
  description: The tool's acceleration limit. A stop ignores it.
  default: 0.6
  number: [0.01, 0.64]
max_turn_acceleration_rad_s2:
  description: The tool's angular acceleration limit.
  default: 2.5
  number: [0.01, 2.75]
heartbeat_timeout_s:
  description: How long the camera or inference node may be silent before the arm stops.
  default: 0.2
  number: [0.1, 2.0]
open_loop_age_s:
  description: With replan_steps 8, the oldest frame whose chunk may still play.
  default: 5.0
  number: [0.1, 300.0]
compile:
  description: On CUDA, compile the model and replay it as CUDA graphs.
  default: "true"
  flag: true
threads:
  description: CPU threads for the model. Not set, all cores but two, which the other nodes need.
  default: ""
  integer: [1, 1024]
extra_latency_s:
  description: Added to every inference, to rehearse a slower model.
  default: 0.0
  number: [0.0, 60.0]
discovery:
  description: "`localhost` closes the graph to other machines. `environment` leaves DDS as your shell sets it."
  default: localhost
  choices: [localhost, environment]
