"""Three tasks in a row. Run `adp run keep_scene:=true` in another terminal first."""

import sys

from adp_ros.ros.robot import Robot

TASKS = ("put the carrot in the pan", "put the cube on the plate", "wipe the table with the sponge")
namespace = sys.argv[1] if len(sys.argv) > 1 else "adp"

with Robot(namespace) as robot:
    for instruction in TASKS:
        robot.home()  # The policy learnt each task from the start pose.
        result = robot.do(instruction, timeout_s=20)
        print(f"{instruction}: {result.outcome} {result.reason}")
        if result.outcome == "stopped":  # A timeout is no failure: this policy may go on wiping a clean table.
            sys.exit(1)
