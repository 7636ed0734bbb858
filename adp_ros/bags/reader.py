"""Stream the messages of any rosbag2 bag, however it was stored or however it ended.

rosbags' own reader refuses a bag that was cut off or has no metadata.yaml, and a crash leaves just those.
"""

import functools
import re
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard
from mcap import records
from mcap.exceptions import InvalidMagic, McapError
from mcap.stream_reader import CRCValidationError, StreamReader
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from adp_ros.errors import AdpError
from adp_ros.files import read_yaml

FILE_NAME = re.compile(r"(?P<stem>.*?)(?P<split>\d*)\.(?P<storage>mcap|db3)(\.zstd)?", re.IGNORECASE)
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CDR_HEADER_BYTES = 4  # the second of them is 1 for little-endian data
LOSSES = "adp_ros/losses"  # the name of the MCAP metadata in which our recorder says what it could not store
CUT_OFF = (McapError, struct.error, zstandard.ZstdError, sqlite3.DatabaseError, RuntimeError, KeyError)


@functools.cache
def types() -> Any:
    """The standard messages, which Humble and Jazzy lay out alike."""
    return get_typestore(Stores.ROS2_JAZZY)


class Message(NamedTuple):
    topic: str
    kind: str
    time_ns: int  # when the recorder got it
    stored: bytes

    def decode(self) -> Any:
        try:
            return types().deserialize_cdr(self._cdr(), self.kind)
        except (SerdeError, struct.error, AssertionError) as error:
            raise AdpError(f"A message on {self.topic} is no valid {self.kind}. The bag is damaged.") from error

    def stamp_s(self) -> float:
        """Of a message that begins with a header, without decoding the rest."""
        cdr = self._cdr()
        layout = "<iI" if cdr[1] else ">iI"
        sec, nanosec = struct.unpack_from(layout, cdr, CDR_HEADER_BYTES)
        return float(sec + nanosec / 1e9)

    def _cdr(self) -> bytes:
        if self.stored.startswith(ZSTD_MAGIC):  # rosbag2's per-message mode; CDR begins with a zero
            return zstandard.ZstdDecompressor().decompressobj().decompress(self.stored)
        return self.stored


class Bag:
    def __init__(self, path: Path, check_sums: bool = False) -> None:
        """A folder, its metadata.yaml, or one of its files. `check_sums` also finds bytes that have changed."""
        if path.name == "metadata.yaml":
            path = path.parent
        if not path.exists():
            raise AdpError(f"There is no bag at '{path}'. Give a rosbag2 folder, or an .mcap or .db3 file.")
        self.path = path
        self.topics: dict[str, str] = {}  # with their types; this and the notes fill as it is read
        self.notes: list[str] = []
        self._losses = ""
        self._check_sums = check_sums
        self._files = _storage_files(path)
        if not self._files:
            raise AdpError(f"'{path}' neither is nor holds an .mcap or .db3 file. Give the bag's own folder.")
        listed = _count_listed_files(path / "metadata.yaml")
        if listed > len(self._files):
            self.notes.append(f"metadata.yaml lists {listed} files, and only {len(self._files)} are here.")

    def __iter__(self) -> Iterator[Message]:
        count = 0
        for file in self._files:
            try:
                for message in self._read(file):
                    count += 1
                    yield message
            except InvalidMagic:
                self.notes.append(f"{file.name} is no MCAP file, or ends wrongly.")
            except OSError as error:
                raise AdpError(f"Cannot read {file}: {error.strerror}.") from error
            except (*CUT_OFF, CRCValidationError):
                self.notes.append(f"{file.name} was cut off or is damaged, and was read up to there.")
        if self._losses:
            self.notes.append(self._losses)
        if not count:
            raise AdpError(" ".join([f"'{self.path}' holds no message.", *self.notes]))

    def _read(self, file: Path) -> Iterator[Message]:
        name = file.name.lower()
        is_compressed = name.endswith(".zstd")
        with zstandard.open(file, "rb") if is_compressed else file.open("rb") as stream:
            if name.removesuffix(".zstd").endswith(".mcap"):
                yield from self._read_mcap(stream)
            elif is_compressed:
                with tempfile.NamedTemporaryFile() as plain:  # SQLite needs to seek
                    shutil.copyfileobj(stream, plain)
                    plain.flush()
                    yield from self._read_sqlite(Path(plain.name))
            else:
                yield from self._read_sqlite(file)

    def _read_mcap(self, stream: IO[bytes]) -> Iterator[Message]:
        schemas: dict[int, str] = {}
        channels: dict[int, tuple[str, str]] = {}
        for record in StreamReader(_ExactReader(stream), validate_crcs=self._check_sums).records:  # type: ignore[arg-type]
            if isinstance(record, records.Message):
                topic, kind = channels[record.channel_id]
                yield Message(topic, kind, record.log_time, record.data)
            elif isinstance(record, records.Schema):
                schemas[record.id] = record.name
            elif isinstance(record, records.Channel):
                kind = schemas.get(record.schema_id, "")
                channels[record.id] = (record.topic, kind)
                self.topics[record.topic] = kind
            elif isinstance(record, records.Metadata) and record.name == LOSSES:
                self._losses = record.metadata.get("text", "")

    def _read_sqlite(self, file: Path) -> Iterator[Message]:
        has_write_ahead_log = file.with_name(f"{file.name}-wal").exists()
        mode = "mode=ro" if has_write_ahead_log else "immutable=1"  # the second writes no lock file
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?{mode}", uri=True)) as database:
            database.execute("PRAGMA writable_schema=ON")  # or a file shorter than its header says would not open
            topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
            self.topics |= dict(topics.values())
            for key, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
                topic, kind = topics[key]
                yield Message(topic, kind, time_ns, data)


def _storage_files(path: Path) -> list[Path]:
    """In the order of their splits."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    splits: dict[tuple[str, int, str], Path] = {}
    for file in files:
        name = FILE_NAME.fullmatch(file.name)
        if name and not file.name.startswith("._"):  # macOS leaves such files beside the real ones
            split = (name["stem"], int(name["split"] or 0), name["storage"].lower())
            # Playing a compressed bag leaves a plain copy beside it, which sorts first. Only that is read.
            splits.setdefault(split, file)
    return [splits[split] for split in sorted(splits)]


def _count_listed_files(metadata: Path) -> int:
    if not metadata.is_file() or not metadata.stat().st_size:
        return 0
    information = read_yaml(metadata).get("rosbag2_bagfile_information", {})
    return len(information.get("relative_file_paths", []))


class _ExactReader:
    """mcap takes a short read for a whole one, and would hand on half a message."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, length: int) -> bytes:
        data = self._stream.read(length)
        if len(data) < length:
            raise McapError("The file ends inside a record.")
        return data
