"""Other people's cameras: their encodings, stamps, buffers and failures."""

import array
import itertools
import json
import re
import time
from unittest import mock

import cv2
import numpy as np
import pytest
import yaml
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image

from adp_ros.cameras import capture
from adp_ros.cameras.feed import FeedHealth
from adp_ros.cli.main import main
from adp_ros.control.stamps import MessageAge
from adp_ros.control.views import Matcher
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.ros import decode, encode, images
from adp_ros.settings.schema import without_password

CHECKED = np.kron(np.indices((6, 8, 3))[:2].sum(axis=0) % 2, np.full((80, 80, 1), 200)).astype(np.uint8)
ORANGE = (230, 120, 20)
Y, U, V = 138, 68, 183  # the same in BT.601


def image(encoding, rows, padding=0, width=6):
    data = np.pad(np.tile(np.array(rows, np.uint8), (2, 3)), ((0, 0), (0, padding)), constant_values=99)
    return Image(
        encoding=encoding, height=len(data), width=width, step=data.shape[1], data=array.array("B", data.tobytes())
    )


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "two_pixels", "colour"),
    [
        ("RGB8", [ORANGE * 2], ORANGE),
        ("bgr8", [ORANGE[::-1] * 2], ORANGE),
        ("rgba8", [(*ORANGE, 7) * 2], ORANGE),
        ("bgra8", [(*ORANGE[::-1], 7) * 2], ORANGE),
        ("mono8", [(77, 77)], (77,) * 3),
        ("mono16", [(3, 77) * 2], (77,) * 3),
        ("yuv422_yuy2", [(Y, U, Y, V)], ORANGE),
        ("yuyv", [(Y, U, Y, V)], ORANGE),
        ("yuv422", [(U, Y, V, Y)], ORANGE),
        ("bayer_rggb8", [(230, 120), (120, 20)], ORANGE),
        ("bayer_bggr8", [(20, 120), (120, 230)], ORANGE),
        ("bayer_gbrg8", [(120, 20), (230, 120)], ORANGE),
        ("bayer_grbg8", [(120, 230), (20, 120)], ORANGE),
    ],
)
def test_encodings(encoding, two_pixels, colour, padding):
    frame = images.from_image(image(encoding, two_pixels, padding))
    assert frame.shape[1:] == (6, 3) and np.abs(frame - np.array(colour)).max() <= 2


def compressed(rgb, extension=".jpg", format="bgr8; jpeg compressed bgr8"):
    return CompressedImage(format=format, data=array.array("B", cv2.imencode(extension, rgb[..., ::-1])[1].tobytes()))


def test_compressed_and_broken_images():
    orange = np.full((16, 16, 3), ORANGE, np.uint8)
    for message in (compressed(orange), compressed(orange[..., ::-1], ".png", "rgb8; png compressed rgb8")):
        assert np.abs(images.from_compressed(message) - np.array(ORANGE)).max() <= 2
    with pytest.raises(AdpError, match="JPEG or PNG"):
        images.from_compressed(CompressedImage(format="h264"))
    with pytest.raises(AdpError, match="32FC1"):
        images.from_image(image("32FC1", [(0,) * 8]))
    with pytest.raises(AdpError, match="36 bytes"):
        images.from_image(image("rgb8", [ORANGE * 2], width=7))


def ages_s(delays_s, skew_s=0.0, own_clock=False, rate=1.0):
    """Of frames taken at 30 Hz, by a clock that is `skew_s` ahead and runs at `rate`."""
    ages, taken_s = MessageAge(own_clock), np.arange(len(delays_s)) / 30
    return [
        ages.age_s(1e9 + rate * t + skew_s, 1e9 + t + delay_s, t + delay_s)
        for t, delay_s in zip(taken_s, delays_s, strict=True)
    ]


@pytest.mark.parametrize("lag_s", [0.03, 0.5, 2, 600])
def test_a_lag_is_never_taken_for_another_clock_unasked(lag_s):
    assert ages_s([lag_s] * 90) == pytest.approx([lag_s] * 90, abs=1e-5)
    assert ages_s([lag_s] * 90, own_clock=True) == pytest.approx([0] * 90, abs=1e-5)


@pytest.mark.parametrize(("skew_s", "own_clock"), [(0, False), (-3600, False), (0.1, False), (5, False), (-2, True)])
@pytest.mark.parametrize("growth", [0.02, 0.5])
def test_a_growing_backlog_shows_on_any_clock(skew_s, own_clock, growth):
    backlog_s = np.arange(900) / 30 * growth
    assert ages_s(backlog_s, skew_s, own_clock) == pytest.approx(backlog_s, abs=0.05)


def test_a_clock_that_drifts_restarts_or_stands_still_is_no_backlog():
    assert max(ages_s([0.01] * 30_000, -7200, rate=1 - 5e-4)) < 0.001
    for stamps_s in ([0.0] * 3, [12.5] * 3, [500, 501, 3], [0, 7, 0]):
        ages = MessageAge()
        assert [ages.age_s(stamp_s, 1e9 + i, i) for i, stamp_s in enumerate(stamps_s)] == [0] * 3
    repeated = MessageAge()
    assert [repeated.age_s(1e9, 1e9 + i, i) for i in range(3)] == [0, 1, 2]


def test_only_lasting_lateness_is_a_fault():
    feed, faults = FeedHealth("camera", timeout_s=0.25, max_age_s=0.4, can_freeze=False), []
    for tenth, age_s in enumerate([2, 0.1, 0.6, 0.3, 0.5, 0.5, 0.5, 0.1]):
        feed.add(CHECKED, age_s, tenth / 10)
        faults.append(feed.fault(tenth / 10))
    assert faults == ["camera_late", "", "", "", "", "", "camera_late", ""]


def test_a_picture_that_stays_dark_or_blank_is_a_fault_however_noisy():
    rng = np.random.default_rng(0)
    vignette = np.linspace(60, 160, 640)[None, :, None]
    for picture, fault in {
        "covered": (4, "camera_dark"),
        "a tenth of the light": (CHECKED * 0.1, "camera_dark"),
        "a hand": (vignette, "camera_blank"),
        "blinded": (255, "camera_blank"),
        "a third of the light": (CHECKED / 3, ""),
    }.values():
        frame = (picture + rng.normal(0, 6, CHECKED.shape)).clip(0, 255).astype(np.uint8)
        feed, faults = FeedHealth("camera", timeout_s=0.25, max_age_s=0.4, can_freeze=False), []
        for tenth, shown in enumerate([frame, CHECKED, frame, frame, frame, CHECKED]):
            feed.add(shown, 0, tenth / 10)
            faults.append(feed.fault(tenth / 10))
        assert faults == [fault, "", "", "", fault, ""]


@pytest.mark.parametrize("seed", range(20))
def test_views_match_by_stamp_at_any_rates_phases_and_delays(seed):
    rng, matcher = np.random.default_rng(seed), Matcher(("scene", "wrist"))
    periods_s = {view: 1 / rng.choice([15, 30, 60]) for view in ("scene", "wrist")}
    events = []
    for view, period_s in periods_s.items():
        delay_s = rng.uniform(0, 0.05)
        events += [(stamp_s + delay_s, view, stamp_s) for stamp_s in np.arange(rng.uniform(0, 0.1), 3, period_s)]
    pairs = np.array([pair for _, view, stamp_s in sorted(events) if (pair := matcher.add(view, stamp_s, stamp_s))])
    assert np.abs(np.diff(pairs)).max() <= 0.56 * periods_s["wrist"]
    assert np.diff(pairs[:, 0]).min() > 0 and np.diff(pairs[:, 0]).max() < 0.07
    assert matcher.add("scene", 3.5, 3.5) is None


@pytest.mark.parametrize("size", [(120, 160, 3), (1080, 1920, 3)])
def test_a_stream_never_serves_a_buffered_frame(stream, size):
    behind, stream.size = [], size
    for i, frame in zip(range(30), capture.frames(stream.url), strict=False):
        behind.append((stream.level - round(frame[-8:].mean()) + 2) % 256 - 2)
        time.sleep(0.5 if i % 10 == 5 else 0)
    assert len(behind) == 30 and max(behind) <= 3


@pytest.mark.parametrize(
    "url", ["rtsp://me:{}@cam/live", "http://cam/video.cgi?user=me&pwd={}", "rtsp://cam:554/user=me_password={}_0.sdp"]
)
@pytest.mark.parametrize("password", ["s3cret", "s3/cret", "s3@cret", "s3=cret", "s3&cret"])
def test_no_form_of_url_shows_its_password(url, password):
    shown = without_password(url.format(password))
    assert "s3" not in shown and "cret" not in shown


def test_an_unplugged_stream_is_named_without_its_password_and_comes_back_stopped(launch, stream):
    graph = launch(f"camera:={stream.url}", "duration:=60")
    graph.until(lambda: graph.status() == "running")
    stream.plugged = False
    graph.until(lambda: graph.status() == "stopped" and "is unplugged" in graph.log.read_text())
    assert graph.status("stop_reason") == "camera_unplugged" and not graph.call("start").success
    assert "The scene camera, http://***@127" in graph.log.read_text() and "hunter2" not in graph.log.read_text()
    stream.plugged = True
    graph.seen["chunk"].clear()
    graph.until(lambda: len(graph.seen["chunk"]) > 3)
    assert graph.status() == "stopped" and graph.call("start").success


def test_a_file_and_a_best_effort_compressed_wrist_with_no_stamps(launch, micro, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "réd.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 15, (64, 48))
    for _ in range(3):
        writer.write(np.full((48, 64, 3), (0, 0, 255), np.uint8))
    writer.release()
    space = yaml.safe_load((BUNDLED_POLICY / "action_space.yaml").read_text()) | {"views": ["scene", "wrist"]}
    (micro / "action_space.yaml").write_text(yaml.safe_dump(space))
    graph = launch("camera:=réd.avi", "wrist_camera_topic:=other", f"checkpoint:={micro}", "duration:=60")
    publisher = graph.node.create_publisher(CompressedImage, "other", qos_profile_sensor_data)
    graph.node.create_timer(0.04, lambda: publisher.publish(compressed(np.full((101, 77, 3), ORANGE, np.uint8))))
    graph.until(lambda: len(graph.seen["chunk"]) > 3)
    assert decode.report(graph.seen["trace"][0])["tokens"] == "32"
    for view, colour in (("scene", (255, 0, 0)), ("wrist", ORANGE)):
        graph.watch(topic := f"camera/{view}/image_raw", Image)
        graph.until(graph.seen[topic].__len__)
        frame = images.from_image(graph.seen[topic][0])
        assert frame.shape == (480, 640, 3) and np.abs(frame - np.array(colour)).max() < 5
        assert abs(graph.stamps_s(topic)[0] - time.time()) < 5


def film(graph, topic, message, age_s=lambda: 0):
    publisher = graph.node.create_publisher(type(message()), topic, 1)

    def publish():
        frame = message()
        frame.header = encode.header(time.time() - age_s())
        publisher.publish(frame)

    graph.node.create_timer(1 / 15, publish)


def test_late_frames_never_move_the_arm_and_a_backlog_or_the_dark_stops_it_by_name(launch):
    graph, rng, lag = launch("camera_topic:=cam", "duration:=60"), np.random.default_rng(0), {"since_s": None}

    def age_s():
        return 2 if lag["since_s"] is None else 0.3 * max(time.time() - lag["since_s"], 0)

    film(
        graph, "cam", lambda: compressed(rng.integers(lag.get("levels", 256), size=(24, 32, 3), dtype=np.uint8)), age_s
    )
    graph.until(lambda: graph.status() == "stopped" and graph.seen["trace"])
    assert graph.status("stop_reason") == "camera_late" and not graph.velocities_m_s().any()
    assert float(decode.report(graph.seen["trace"][0])["received_ms"]) > 2000 and not graph.call("start").success
    assert re.search(r"The scene camera, cam, is 2\.\d\d s late", graph.log.read_text())

    lag["since_s"] = np.inf
    graph.until(lambda: graph.call("start").success and graph.status() == "running")
    lag["since_s"] = time.time()
    graph.until(lambda: graph.status() == "stopped")
    assert graph.status("stop_reason") == "camera_late"

    lag["since_s"] = np.inf
    graph.until(lambda: graph.call("start").success and graph.status() == "running")
    lag["levels"] = 8
    graph.until(lambda: graph.status() == "stopped")
    assert graph.status("stop_reason") == "camera_dark"
    graph.until(lambda: "The scene camera, cam, is dark" in graph.log.read_text())


def test_slow_decoding_delays_no_heartbeat(launch):
    graph = launch("camera_topic:=cam", "duration:=60", "dry_run:=true", "camera_timeout_s:=2", "max_frame_age_s:=5")
    noise = np.random.default_rng(0).integers(256, size=(2160, 3840, 3), dtype=np.uint8)
    message = compressed(
        noise // 64 + cv2.resize(CHECKED, (3840, 2160)), ".png", "png"
    )  # a 4K frame that takes about a heartbeat's timeout to decode
    film(graph, "cam", lambda: message)
    graph.until(lambda: len(graph.seen["chunk"]) > 8 or graph.status() == "stopped")
    assert graph.status("stop_reason") != "camera_lost" and "camera_lost" not in graph.log.read_text()


def test_real_footage_runs_dry_through_two_camera_topics(launch, micro, shared):
    episode = shared / "samples/footage/0006"
    space = yaml.safe_load((BUNDLED_POLICY / "action_space.yaml").read_text()) | {"views": ["scene", "wrist"]}
    (micro / "action_space.yaml").write_text(yaml.safe_dump(space))
    instruction = json.loads((episode / "episode.json").read_text())["instruction"]
    arguments = ["camera_topic:=scene", "wrist_camera_topic:=wrist", f"instruction:={instruction}", "duration:=3"]
    graph = launch(f"checkpoint:={micro}", "dry_run:=true", *arguments)
    for view in ("scene", "wrist"):
        clip = capture.frames(str(episode / f"{view}.mp4"))
        frames = itertools.cycle([images.to_image(encode.header(0), frame) for frame in itertools.islice(clip, 8)])
        film(graph, view, frames.__next__)
    assert graph.finish()[0] == 0 and "has ended" not in graph.log.read_text()
    assert len(graph.seen["chunk"]) > 15 and decode.report(graph.seen["trace"][-1])["full_tokens"] == "32"
    assert (
        graph.velocities_m_s().any()
        and np.ptp([decode.pose(p)[:3] for p in graph.seen["measured_pose"]], 0).max() < 0.002
    )


def test_a_recording_never_drives_a_real_arm(tmp_path, capsys):
    writer = cv2.VideoWriter(str(clip := tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 15, (64, 48))
    for _ in range(5):
        writer.write(np.zeros((48, 64, 3), np.uint8))
    writer.release()
    real = ["arm:=jaco2", "workspace:=0,1,0,1,0,1"]
    for command in (["run", f"camera:={clip}"], ["teleop", "camera:=0", f"wrist_camera:={clip}"]):
        assert main([*command, *real]) == 2 and "dry_run:=true" in capsys.readouterr().err
    for source in (str(clip), f"file:{clip}"):
        with pytest.raises(AdpError, match="live camera"):
            next(capture.frames(source, live_only=True))


def test_a_live_stream_may_drive_a_real_arm(stream):
    assert next(capture.frames(stream.url, live_only=True)).shape == stream.size


def test_a_usb_camera_is_asked_for_mjpeg_before_its_size(monkeypatch):
    device = mock.Mock(**{"grab.return_value": False})
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: device)
    assert list(capture.frames("0")) == []
    assert device.set.call_args_list[0].args == (cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    assert "bandwidth" in capture.advice("/dev/video2")
