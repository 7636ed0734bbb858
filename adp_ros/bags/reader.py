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

FILE_NAME = re.compile(r"(.*?)(\d*)\.(mcap|db3)(\.zstd)?", re.IGNORECASE)
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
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
        sec, nanosec = struct.unpack_from("<iI" if cdr[1] else ">iI", cdr, 4)
        return float(sec + nanosec / 1e9)

    def _cdr(self) -> bytes:
        compressed = self.stored.startswith(ZSTD_MAGIC)  # rosbag2's per-message mode; CDR begins with a zero
        return zstandard.ZstdDecompressor().decompressobj().decompress(self.stored) if compressed else self.stored


class Bag:
    def __init__(self, path: Path, check_sums: bool = False) -> None:
        """A folder, its metadata.yaml, or one of its files. `check_sums` also finds bytes that have changed."""
        self._check_sums = check_sums
        self.path = path = path.parent if path.name == "metadata.yaml" else path
        self.topics: dict[str, str] = {}  # with their types; these two fill as it is read
        self.notes: list[str] = []
        if not path.exists():
            raise AdpError(f"There is no bag at '{path}'. Give a rosbag2 folder, or an .mcap or .db3 file.")
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        named = {file: FILE_NAME.fullmatch(file.name) for file in files if not file.name.startswith("._")}  # macOS's
        # By split number. Playing a compressed bag leaves a plain copy beside it, and only that is read.
        parts = {(m[1], int(m[2] or 0), m[3].lower()): file for file, m in reversed(named.items()) if m}
        self._files = [parts[key] for key in sorted(parts)]
        if not self._files:
            raise AdpError(f"'{path}' neither is nor holds an .mcap or .db3 file. Give the bag's own folder.")
        if (path / "metadata.yaml").is_file() and (path / "metadata.yaml").stat().st_size:
            listed = (
                read_yaml(path / "metadata.yaml").get("rosbag2_bagfile_information", {}).get("relative_file_paths", [])
            )
            if len(listed) > len(self._files):
                self.notes.append(f"metadata.yaml lists {len(listed)} files, and only {len(self._files)} are here.")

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
        if not count:
            raise AdpError(" ".join([f"'{self.path}' holds no message.", *self.notes]))

    def _read(self, file: Path) -> Iterator[Message]:
        name = file.name.lower()
        with zstandard.open(file, "rb") if name.endswith(".zstd") else file.open("rb") as stream:
            if ".mcap" in name[-10:]:
                yield from self._read_mcap(stream)
            elif name.endswith(".zstd"):
                with tempfile.NamedTemporaryFile() as plain:  # SQLite needs to seek
                    shutil.copyfileobj(stream, plain)
                    plain.flush()
                    yield from self._read_sqlite(Path(plain.name))
            else:
                yield from self._read_sqlite(file)

    def _read_mcap(self, stream: IO[bytes]) -> Iterator[Message]:
        schemas: dict[int, str] = {}
        channels: dict[int, tuple[str, str]] = {}
        for record in StreamReader(_Whole(stream), validate_crcs=self._check_sums).records:  # type: ignore[arg-type]
            if isinstance(record, records.Message):
                yield Message(*channels[record.channel_id], record.log_time, record.data)
            elif isinstance(record, records.Schema):
                schemas[record.id] = record.name
            elif isinstance(record, records.Channel):
                channels[record.id] = record.topic, schemas.get(record.schema_id, "")
                self.topics[record.topic] = channels[record.id][1]

    def _read_sqlite(self, file: Path) -> Iterator[Message]:
        mode = "mode=ro" if file.with_name(f"{file.name}-wal").exists() else "immutable=1"  # which writes no lock file
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?{mode}", uri=True)) as database:
            database.execute("PRAGMA writable_schema=ON")  # or a file shorter than its header says would not open
            topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
            self.topics |= dict(topics.values())
            for key, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
                yield Message(*topics[key], time_ns, data)


class _Whole:
    """mcap takes a short read for a whole one, and would hand on half a message."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, length: int) -> bytes:
        data = self._stream.read(length)
        if len(data) < length:
            raise McapError("The file ends inside a record.")
        return data
