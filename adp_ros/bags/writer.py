"""Write a rosbag2 folder in MCAP, so that what has been flushed survives any ending."""

import copy
from collections import Counter
from contextlib import suppress
from pathlib import Path

import yaml
from mcap.writer import CompressionType, Writer

from adp_ros.bags.reader import types

METADATA_VERSION = 5  # Humble's, which Jazzy reads too


class BagWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{folder.resolve().name}_0.mcap"
        self._file = self._path.open("xb")
        self._mcap = Writer(self._file, compression=CompressionType.LZ4)
        self._mcap.start("ros2")
        self._channels: dict[str, tuple[int, str]] = {}
        self._counts: Counter[str] = Counter()
        self._times_ns: list[int] = []  # the first and the last

    def write(self, topic: str, kind: str, time_ns: int, cdr: bytes) -> None:
        if topic not in self._channels:
            schema = self._mcap.register_schema(
                kind, "ros2msg", types().generate_msgdef(kind, ros_version=2)[0].encode()
            )
            self._channels[topic] = (
                self._mcap.register_channel(topic, "cdr", schema, {"offered_qos_profiles": ""}),
                kind,
            )
        self._mcap.add_message(self._channels[topic][0], time_ns, cdr, time_ns)
        self._counts[topic] += 1
        self._times_ns = [min([time_ns, *self._times_ns]), max([time_ns, *self._times_ns])]

    def flush(self) -> None:
        self._mcap.flush()

    def abandon(self) -> None:
        """Let go of the file without finishing it."""
        with suppress(OSError):  # closing writes what is buffered, which a full disk refuses
            self._file.close()

    def close(self) -> None:
        with self._file:
            self._mcap.finish()
        first_ns, last_ns = self._times_ns or (0, 0)
        span = {
            "starting_time": {"nanoseconds_since_epoch": first_ns},
            "duration": {"nanoseconds": last_ns - first_ns},
            "message_count": self._counts.total(),
        }
        topics = [
            {
                "topic_metadata": {
                    "name": topic,
                    "type": kind,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": "",
                },
                "message_count": self._counts[topic],
            }
            for topic, (_, kind) in self._channels.items()
        ]
        information = {
            "version": METADATA_VERSION,
            "storage_identifier": "mcap",
            **span,
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self._path.name],
            "files": [{"path": self._path.name, **copy.deepcopy(span)}],  # a copy, or YAML would write an alias
        }
        text = yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False, allow_unicode=True)
        self._path.with_name("metadata.yaml").write_text(text, encoding="utf-8")
