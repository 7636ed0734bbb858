"""`adp trials` in a terminal, on the live graph."""

import json
import os
import pty
import subprocess
import sys
import uuid

from station import as_real

from adp_ros.bags.profile import profile
from adp_ros.bags.reader import Bag

TASK = "put the cube on the plate"
HOME, START = ("start pose", "\n"), ("Set up scene 1", "\n")


class Operator:
    def __init__(self, folder, *arguments):
        self.command = [sys.executable, "-m", "adp_ros", "trials", "--json", "--out", "é", "--task", TASK]
        self.command += ["--trials", "1", "--timeout", "2", f"namespace:=t{uuid.uuid4().hex[:8]}", *arguments]
        self.folder, self.said = folder, []
        self._keys, self.terminal = pty.openpty()

    def __call__(self, *answers):
        process = subprocess.Popen(self.command, cwd=self.folder, stdin=self.terminal, stdout=-1, stderr=-1, text=True)
        for question, answer in answers:
            self.said.append(process.stderr.readline())
            while question not in self.said[-1]:
                self.said.append(process.stderr.readline())
                assert self.said[-1], self.said
            os.write(self._keys, answer.encode())
        return process.communicate(timeout=30)[0]


def test_a_real_arm_is_home_before_the_policy_has_it(ros, make_rig, tmp_path, stream):
    real = [
        *as_real(tmp_path, make_rig("jaco2")),
        f"camera:={stream.url}",
        "camera_timeout_s:=1",
        "heartbeat_timeout_s:=1",
    ]
    result = Operator(tmp_path, *real, "--compare", "gate:=off")(HOME, START, ("Type s", "f\n"))
    assert json.loads(result)["rows"]["gate:=off"]["episodes"] == 1
    (bag,) = (tmp_path / "é/bags").iterdir()
    states = [state for _, state, _ in profile(Bag(bag), None)[1].states]
    assert set(states[: states.index("home")]) <= {"stopped", "homing"} and "running" in states


def test_blind_trials_time_out_resume_and_end_in_the_table(ros, tmp_path):
    operate = Operator(tmp_path)
    assert not operate(HOME, START, ("Time is up", "skip\n"), ("Time is up", "S\n"), ("start pose", "\x04"))
    result = operate(HOME, (START[0], "\n\n"), ("Stopped.", "r\n"), HOME, START, ("Time is up", "f\n"))
    rows = json.loads(result)["rows"]
    assert "gate" not in "".join(operate.said) and list(rows) == ["gate:=off", "gate:=guarded"]
    assert sorted(row["success_rate"] for row in rows.values()) == [0, 1]
    assert abs(rows["gate:=guarded"]["success_change"]) == 1
    assert rows["gate:=off"]["dropped_token_share"] == 0 < rows["gate:=guarded"]["dropped_token_share"]

    bags = [profile(Bag(path), None)[0] for path in sorted((tmp_path / "é/bags").iterdir())]
    order = [json.loads(line)["setting"] for line in (tmp_path / "é/trials.jsonl").read_text().splitlines()]
    assert len(bags) == 4 and [f"gate:={bag['run']['settings']['gate']}" for bag in (bags[0], bags[3])] == order
    refused = subprocess.run(
        [*operate.command, "keep:=0.9"], cwd=tmp_path, stdin=operate.terminal, stderr=-1, check=False
    )
    assert refused.returncode == 2 and b"would not compare" in refused.stderr
