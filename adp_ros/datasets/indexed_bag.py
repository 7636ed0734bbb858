"""Read an episode's bag through its MCAP index: one message without those before it, or a whole topic at once.

An episode has 500 messages a second, and the mcap library would make several Python objects of each.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Chunk, ChunkIndex
from mcap.stream_reader import get_chunk_data_stream

from adp_ros.bags.reader import CUT_OFF, Message
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

# From https://mcap.dev/spec. A record starts with its opcode and its length, and these two go on with a channel.
RECORD_HEAD_BYTES = 9
MESSAGE_HEAD = struct.Struct("<BQH20x")  # then a sequence number and two times
MESSAGE_INDEX_HEAD = struct.Struct("<BQHI")  # then the bytes of its entries, each a time and an offset
HELD_CHUNKS = 4


class ChunkPlace(NamedTuple):
    file: Path
    entry: ChunkIndex


class TopicIndex(NamedTuple):
    kind: str
    offsets: dict[int, Array]  # of its messages, by the number of each chunk that holds some


class IndexedBag:
    """A topic's name here is relative, and stands for that topic under any namespace."""

    def __init__(self, episode: Path) -> None:
        self.duration_s = 0.0
        self._episode = episode
        self._chunks: list[ChunkPlace] = []
        self._channels: dict[Path, dict[str, tuple[int, str]]] = {}  # each file's topics, with their ids and types
        self._topics: dict[str, TopicIndex] = {}
        self._places: dict[str, list[tuple[int, int]]] = {}  # each message's chunk and offset
        self._held: dict[int, bytes] = {}
        with self._reading():
            for file in sorted(episode.glob("[!.]*.mcap"), key=lambda path: (len(path.name), path.name)):
                self._add_file(file)
            if not self._chunks:
                raise ValueError("it has no index")

    def count(self, name: str) -> int:
        return sum(len(offsets) for offsets in self._topic(name).offsets.values())

    def kind(self, name: str) -> str:
        return self._topic(name).kind

    def message(self, name: str, number: int) -> Message:
        if name not in self._places:
            offsets = self._topic(name).offsets
            self._places[name] = [(chunk, offset) for chunk in offsets for offset in offsets[chunk].tolist()]
        with self._reading():
            chunk, offset = self._places[name][number]
            return Message(name, self.kind(name), 0, _payload(self._chunk(chunk), offset))

    def scan(self, names: list[str]) -> Iterator[tuple[str, list[bytes]]]:
        """Every message of these topics, as CDR, a chunk at a time."""
        offsets_by_name = {name: self._topic(name).offsets for name in names}
        with self._reading():
            for chunk in range(len(self._chunks)):
                data = self._chunk(chunk)
                for name, offsets in offsets_by_name.items():
                    if chunk in offsets:
                        yield name, [_payload(data, offset) for offset in offsets[chunk].tolist()]

    def _add_file(self, file: Path) -> None:
        with file.open("rb") as stream:
            summary = SeekingReader(stream).get_summary()
        if summary is None or summary.statistics is None:
            raise ValueError("it has no summary")
        self.duration_s += (summary.statistics.message_end_time - summary.statistics.message_start_time) / 1e9
        self._chunks += [ChunkPlace(file, entry) for entry in summary.chunk_indexes]
        self._channels[file] = {}
        for channel in summary.channels.values():
            self._channels[file][channel.topic] = (channel.id, summary.schemas[channel.schema_id].name)

    def _topic(self, name: str) -> TopicIndex:
        if name not in self._topics:
            with self._reading():
                self._topics[name] = self._read_index(name)
        return self._topics[name]

    def _read_index(self, name: str) -> TopicIndex:
        kind = ""
        offsets = {}
        for chunk, (file, entry) in enumerate(self._chunks):
            for topic, (channel, channel_kind) in self._channels[file].items():
                if topic.endswith(f"/{name}") and channel in entry.message_index_offsets:
                    kind = channel_kind
                    offsets[chunk] = _read_offsets(file, entry.message_index_offsets[channel], channel)
        return TopicIndex(kind, offsets)

    def _chunk(self, number: int) -> bytes:
        """Unpacked, and checked against its sum."""
        if number not in self._held:
            if len(self._held) == HELD_CHUNKS:
                del self._held[next(iter(self._held))]
            file, entry = self._chunks[number]
            with file.open("rb") as stream:
                stream.seek(entry.chunk_start_offset + RECORD_HEAD_BYTES)
                chunk = Chunk.read(ReadDataStream(stream))
            records, length = get_chunk_data_stream(chunk, validate_crc=True)
            self._held[number] = records.read(length)
        return self._held[number]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*CUT_OFF, OSError, ValueError, IndexError, OverflowError, MemoryError) as error:
            raise AdpError(  # A cut file's index is any bytes.
                f"The bag in {self._episode} is missing, cut off or damaged. Copy it again, or remove it."
            ) from error


def _read_offsets(file: Path, start: int, channel: int) -> Array:
    with file.open("rb") as stream:
        stream.seek(start)
        opcode, _, indexed_channel, length = MESSAGE_INDEX_HEAD.unpack(stream.read(MESSAGE_INDEX_HEAD.size))
        if (opcode, indexed_channel) != (Opcode.MESSAGE_INDEX, channel):
            raise ValueError("no index is there")
        entries = np.frombuffer(stream.read(length), "<u8").reshape(-1, 2)
    return np.sort(entries[:, 1])


def _payload(chunk: bytes, offset: int) -> bytes:
    opcode, length, _ = MESSAGE_HEAD.unpack_from(chunk, offset)
    if opcode != Opcode.MESSAGE:
        raise ValueError("no message is there")
    return chunk[offset + MESSAGE_HEAD.size : offset + RECORD_HEAD_BYTES + length]
