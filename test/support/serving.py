"""Start `adp serve` as a user would."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np

TOKEN = "0123456789abcdef"
NO_ROS = "import sys; sys.modules.update(rclpy=None, mujoco=None); from adp_ros.cli.main import main; sys.exit(main())"
STATE = np.array([0, -0.44, 0.26, np.pi, 0, 0, 0.45, 0.45])


@contextmanager
def serving(*arguments, **environment):
    command = [sys.executable, "-c", NO_ROS, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            line = next(line for line in process.stderr if "http://" in line)
            assert TOKEN not in line
            yield re.search(r"http://[\d.:]+", line)[0]
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
