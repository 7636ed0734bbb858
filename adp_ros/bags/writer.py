"""Write a rosbag2 folder in MCAP, so that what has been flushed survives any ending."""

import copy
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from mcap.writer import CompressionType, Writer

from adp_ros.bags.reader import LOSSES, types

METADATA_VERSION = 5  # Humble's, which Jazzy reads too


class BagWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{folder.resolve().name}_0.mcap"
        self._file = self._path.open("xb")
        self._mcap = Writer(self._file, compression=CompressionType.LZ4)
        self._mcap.start("ros2")
        self._channel_ids: dict[str, int] = {}  # this and the next two are by topic
        self._kinds: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._first_ns = 0
        self._last_ns = 0

    def write(self, topic: str, kind: str, time_ns: int, cdr: bytes) -> None:
        if topic not in self._channel_ids:
            self._add_channel(topic, kind)
        self._mcap.add_message(self._channel_ids[topic], time_ns, cdr, time_ns)
        self._first_ns = min(self._first_ns, time_ns) if self._counts else time_ns
        self._last_ns = max(self._last_ns, time_ns)
        self._counts[topic] += 1

    def note_losses(self, text: str) -> None:
        """What the bag lacks, for whoever reads it. It replaces any earlier such note."""
        self._mcap.add_metadata(LOSSES, {"text": text})

    def flush(self) -> None:
        self._mcap.flush()

    def abandon(self) -> None:
        """Let go of the file without finishing it."""
        with suppress(OSError):  # closing writes what is buffered, which a full disk refuses
            self._file.close()

    def close(self) -> None:
        with self._file:
            self._mcap.finish()
        metadata = {"rosbag2_bagfile_information": self._information()}
        text = yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
        self._path.with_name("metadata.yaml").write_text(text, encoding="utf-8")

    def _add_channel(self, topic: str, kind: str) -> None:
        definition, _ = types().generate_msgdef(kind, ros_version=2)
        schema_id = self._mcap.register_schema(kind, "ros2msg", definition.encode())
        self._channel_ids[topic] = self._mcap.register_channel(topic, "cdr", schema_id, {"offered_qos_profiles": ""})
        self._kinds[topic] = kind

    def _information(self) -> dict[str, Any]:
        span = {
            "starting_time": {"nanoseconds_since_epoch": self._first_ns},
            "duration": {"nanoseconds": self._last_ns - self._first_ns},
            "message_count": self._counts.total(),
        }
        topics = []
        for topic, kind in self._kinds.items():
            about = {"name": topic, "type": kind, "serialization_format": "cdr", "offered_qos_profiles": ""}
            topics.append({"topic_metadata": about, "message_count": self._counts[topic]})
        return {
            "version": METADATA_VERSION,
            "storage_identifier": "mcap",
            **span,
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self._path.name],
            "files": [{"path": self._path.name, **copy.deepcopy(span)}],  # a copy, or YAML would write an alias
        }
