"""What the recorder says when it cannot keep up. test/bags/test_record.py has its ordinary work."""

import time

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TwistStamped
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import CompressedImage

from adp_ros.bags.reader import Bag
from adp_ros.nodes import recorder
from adp_ros.ros import encode, node, topics
from adp_ros.settings import resolve


def test_what_is_lost_is_counted_in_the_bag_and_the_rest_keeps_its_times(ros, adp, tmp_path, monkeypatch):
    monkeypatch.setattr(node, "resolve", lambda _: resolve({"record": str(tmp_path / "bag")}))
    monkeypatch.setattr(recorder, "QUEUED", 10)
    recording, sender, executor = recorder.Recorder(), rclpy.create_node("sender"), SingleThreadedExecutor()
    executor.add_node(recording)
    twists = sender.create_publisher(TwistStamped, topics.COMMANDED_TWIST, 50)
    traces = sender.create_publisher(DiagnosticArray, topics.TRACE, 50)
    frames = sender.create_publisher(CompressedImage, topics.jpeg("scene"), 50)
    deadline_s = time.monotonic() + 30

    def spin_until(condition):
        while not condition():
            assert time.monotonic() < deadline_s
            executor.spin_once(timeout_sec=0.01)

    spin_until(lambda: all(publisher.get_subscription_count() for publisher in (twists, traces, frames)))
    twists.publish(TwistStamped())
    spin_until(lambda: recording.health()[1]["messages"] == 1)
    for stamp_s in (1, 2, 3, 4):  # The second frame never comes, and the run ends before the fourth.
        traces.publish(encode.to_report(encode.header(stamp_s), "other", "", {"frames_ms": "0"}))
        if stamp_s in (1, 3):
            frames.publish(CompressedImage(header=encode.header(stamp_s)))
    sent_ns = []
    for _ in range(25):  # The recorder stands still meanwhile.
        sent_ns.append(time.time_ns())
        twists.publish(TwistStamped())
        time.sleep(0.002)
    assert twists.wait_for_all_acked(Duration(seconds=30))
    recording.close()
    assert not recording.health()[2]
    for ended in (recording, sender):
        ended.destroy_node()

    (note,) = adp("profile", tmp_path / "bag")["notes"]
    assert "lost 2 of the 4 frames" in note and "(15 on commanded_twist)" in note
    stored_ns = [message.time_ns for message in Bag(tmp_path / "bag") if message.topic == "/commanded_twist"]
    assert len(stored_ns) == 11 and sent_ns[15] < stored_ns[1] < sent_ns[-1]
