"""Bags as rosbag2 stores them, and as crashes leave them."""

import shutil
from array import array

import pytest
import yaml
import zstandard
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from adp_ros.bags.losses import Losses
from adp_ros.bags.rates import rate
from adp_ros.bags.reader import Bag, types
from adp_ros.bags.writer import BagWriter
from adp_ros.errors import AdpError

STRING = "std_msgs/msg/String"
COUNT = 3000


def text(i):
    return bytes(types().serialize_cdr(types().types[STRING](f"message {i} " * 30), STRING))


def write(folder, storage, mode=None):
    """By another library than ours: 50 Hz, and a type that we do not know."""
    writer = Writer(folder, version=8, storage_plugin=storage)
    if mode:
        writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        known = writer.add_connection("/a/chatter", STRING, typestore=types())
        odd = writer.add_connection("/odd", "lab/msg/Odd", msgdef="int8 x", rihs01="RIHS01_" + "0" * 64)
        writer.write(odd, 1, b"\0\1\0\0\7")
        for i in range(COUNT):
            writer.write(known, 10**18 + i * 20_000_000, text(i))
    return folder


@pytest.mark.parametrize("storage", StoragePlugin)
@pytest.mark.parametrize("mode", [None, CompressionMode.FILE, CompressionMode.MESSAGE])
def test_every_storage_with_or_without_its_metadata(adp, tmp_path, storage, mode):
    folder = write(tmp_path / "bag", storage, mode).rename(tmp_path / "bäg #1?")
    assert list(Bag(folder / "metadata.yaml"))[-1].decode().data.startswith(f"message {COUNT - 1}")
    whole = adp("profile", folder)
    assert whole["topics"]["/a/chatter"] == {"type": STRING, "count": COUNT, "rate_hz": 50, "jitter_ms": 0}
    assert whole["topics"]["/odd"]["count"] == 1 and not whole["notes"] and "model_ms" not in whole
    (folder / "metadata.yaml").unlink()
    (file,) = folder.iterdir()
    assert adp("profile", folder)["topics"] == adp("profile", file)["topics"] == whole["topics"]


@pytest.mark.parametrize("storage", StoragePlugin)
def test_a_cut_bag_gives_whole_messages_up_to_the_cut(tmp_path, storage):
    (file,) = write(tmp_path / "bag", storage).glob("bag*")
    content = file.read_bytes()
    file.write_bytes(content[: len(content) * 97 // 100])
    bag = Bag(file)
    read = [message.stored for message in bag if message.kind == STRING]
    assert len(read) > COUNT / 2 and read == [text(i) for i in range(len(read))] and "cut off" in bag.notes[0]
    file.write_bytes(content[:20])
    with pytest.raises(AdpError, match="holds no message"):
        list(Bag(file))


def test_splits_are_read_in_order_and_once(tmp_path):
    for i in (2, 10, 0):
        writer = BagWriter(tmp_path / str(i))
        writer.write("/t", STRING, i, text(i))
        writer.close()
        shutil.move(tmp_path / str(i) / f"{i}_0.mcap", tmp_path / f"run_{i}.mcap")
    (tmp_path / "run_2.mcap.zstd").write_bytes(zstandard.compress((tmp_path / "run_2.mcap").read_bytes()))
    assert [message.time_ns for message in Bag(tmp_path)] == [0, 2, 10]


def test_what_we_write_is_a_standard_bag_and_survives_from_each_flush(tmp_path):
    writer = BagWriter(tmp_path / "bag")
    for i in range(3):
        writer.write("/t", STRING, 100 + i, text(i))
        writer.flush()
        assert len(list(Bag(tmp_path / "bag"))) == i + 1
    writer.close()
    with AnyReader([tmp_path / "bag"]) as reader:
        assert [reader.deserialize(data, c.msgtype).data[:9] for c, _, data in reader.messages()][2] == "message 2"
        assert (reader.message_count, reader.start_time) == (3, 100)
    with pytest.raises(FileExistsError):
        BagWriter(tmp_path / "bag")


@pytest.mark.parametrize("name", ["talker-mcap", "talker-sqlite3", "wbag-mcap", "wbag-sqlite3"])
def test_rosbag2s_own_bags(adp, shared, name):
    folder = shared / "samples/bags" / name
    listed = yaml.safe_load((folder / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    expected = {t["topic_metadata"]["name"]: t["message_count"] for t in listed["topics_with_message_count"]}
    counts = {topic: found["count"] for topic, found in adp("profile", folder)["topics"].items()}
    assert {topic: counts.get(topic, 0) for topic in expected} == expected


@pytest.mark.parametrize(
    "times_s",
    [
        [0] * 20 + [500 + i / 50 for i in range(100)],  # before the first /clock
        [0] * 20 + [1.7e9 + i / 50 for i in range(100)],  # a bag that is played with --clock
        [1.7e9 + i / 50 for i in range(20)] + [3 + i / 50 for i in range(100)],  # the wall clock, until /clock comes
        [3 + i / 50 for i in range(20)] + [1.7e9 + i / 50 for i in range(100)],
        [1 + i % 100 / 50 for i in range(300)],  # a simulator that is reset
        [5 + (i ^ 1) / 50 for i in range(100)],  # stored out of order
    ],
)
def test_simulated_time_gives_the_true_rate(times_s):
    found = rate(array("q", [round(time_s * 1e9) for time_s in times_s]))
    assert found == pytest.approx({"count": len(times_s), "rate_hz": 50, "jitter_ms": 0}, abs=0.01)


def test_a_pause_lowers_the_rate_and_a_clock_that_never_ran_gives_none():
    assert rate(array("q", [10**9, 2 * 10**9, 101 * 10**9]))["rate_hz"] == pytest.approx(0.02)
    assert rate(array("q", [0, 0]))["rate_hz"] == rate(array("q"))["rate_hz"] == 0


def test_the_newest_count_of_losses_is_a_note_of_the_bag_however_it_ends(tmp_path):
    losses, writer = Losses(), BagWriter(tmp_path)
    for number in (7, 8, 9, 1, 2):  # a late start and a restarted publisher lose nothing
        losses.received("chunk", number)
        losses.flushed(100 + number / 10)
    assert losses.text() == ""
    losses.flushed(102.9)
    assert "stored nothing for up to 2.7 s" in losses.text()
    for number in (5, 9):
        losses.received("chunk", number)
        writer.write("/t", STRING, number, text(number))
        writer.note_losses(losses.text())
        writer.flush()
    for ending in (lambda: None, writer.close):
        ending()
        bag = Bag(tmp_path, check_sums=True)
        assert len(list(bag)) == 2 and "(5 on chunk)" in bag.notes[-1] and "2 on" not in str(bag.notes)
    with AnyReader([tmp_path]) as reader:
        assert len(list(reader.messages())) == 2
