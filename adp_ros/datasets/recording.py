"""Read an episode's bag: its numbers at once, and its frames one by one when they are wanted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.bags.reader import Bag, Message
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.ros import decode, topics

Images = list[bytes | Array]  # one per view, as `Policy.predict` takes them
MAX_DISORDER_S = 0.1


class Track(NamedTuple):
    """One topic, in the order of its stamps."""

    stamps_s: Array
    values: Array

    def nearest(self, times_s: Array) -> "Track":
        index = np.searchsorted((self.stamps_s[1:] + self.stamps_s[:-1]) / 2, times_s)
        return Track(self.stamps_s[index], self.values[index])


@dataclass(frozen=True)
class Recording:
    frames: dict[str, Track]  # by view; a value is the frame's place among those of its view in the bag
    poses: Track  # measured
    fingers_rad: Track
    actions: Track | None  # the wanted twist and the gripper; None if the arm's own joystick moved it


READERS = {
    topics.MEASURED_POSE: decode.position_and_quaternion,
    topics.JOINT_STATES: decode.fingers_rad,
    topics.ACTION: decode.action,
}


def read_recording(episode: Path, views: tuple[str, ...]) -> Recording:
    stamps_s, values = defaultdict[str, list[float]](list), defaultdict[str, list[object]](list)
    cameras = [topics.jpeg(view) for view in views]
    try:
        for name, message in _messages(episode, [*cameras, *READERS]):
            stamps_s[name].append(message.stamp_s())
            values[name].append(READERS[name](message.decode()) if name in READERS else len(values[name]))
        tracks = {name: _track(stamps_s[name], np.array(rows)) for name, rows in values.items()}
        for name in [*cameras, topics.MEASURED_POSE, topics.JOINT_STATES]:
            if name not in tracks or len(tracks[name].stamps_s) < 2:
                raise AdpError(f"{episode} holds no {name}. Record it again.")
        times_s, poses = tracks[topics.MEASURED_POSE]
        poses = np.column_stack([poses[:, :3], Rotation.from_quat(poses[:, 3:]).as_rotvec()])
    except AdpError:
        raise
    except (ValueError, IndexError, AttributeError) as error:
        raise AdpError(f"{episode} holds messages that are not as we record them ({error}). Remove it.") from error
    frames = {view: tracks[name] for view, name in zip(views, cameras, strict=True)}
    return Recording(frames, Track(times_s, poses), tracks[topics.JOINT_STATES], tracks.get(topics.ACTION))


def read_frames(episode: Path, views: tuple[str, ...], places: Array) -> Iterator[Images]:
    """For each row of `places`, the JPEG of each view. Only frames that wait for another view's are held."""
    cameras = [topics.jpeg(view) for view in views]
    rows = [list(zip(cameras, row, strict=True)) for row in places.tolist()]
    last_use = {key: step for step, row in enumerate(rows) for key in row}
    held: dict[tuple[str, int], bytes] = {}
    counts, messages = dict.fromkeys(cameras, 0), _messages(episode, cameras)
    for step, row in enumerate(rows):
        while not all(key in held for key in row):
            if (found := next(messages, None)) is None:
                raise AdpError(f"{episode} changed while it was read. Run the command again.")
            name, message = found
            if (name, counts[name]) in last_use:
                held[name, counts[name]] = message.decode().data.tobytes()
            counts[name] += 1
        yield [held.pop(key) if last_use[key] == step else held[key] for key in row]


def _messages(episode: Path, names: list[str]) -> Iterator[tuple[str, Message]]:
    """Those of these topics, under any namespace."""
    bag, known = Bag(episode, check_sums=True), dict[str, str]()
    for message in bag:
        if message.topic not in known:
            known[message.topic] = next((name for name in names if message.topic.endswith(f"/{name}")), "")
        if name := known[message.topic]:
            yield name, message
    if bag.notes:
        raise AdpError(f"The bag in {episode} is cut off or damaged. Copy it again, or remove it.")


def _track(stamps_s: list[float], values: Array) -> Track:
    if not np.isfinite(values).all():
        raise ValueError("a value is not a number")
    if np.diff(stamps_s).min(initial=0) < -MAX_DISORDER_S:  # sorting would shuffle two stretches of time together
        raise ValueError("the clock was set back")
    ordered_s, index = np.unique(stamps_s, return_index=True)
    return Track(ordered_s, values[index])
