"""`adp dataset view`, in a real browser."""

import re
import signal
import subprocess
import sys

import pytest
from demos import moves, sketch
from playwright.sync_api import expect

from adp_ros.datasets.steps import read_dataset

MARKUP = "<img src=x> é"
RED = "document.getElementById('film').getContext('2d').getImageData(5, 5, 1, 1).data[0]"


@pytest.mark.slow
def test_an_episode_is_played_trimmed_relabelled_withdrawn_and_restored(page, tmp_path):
    sketch(tmp_path, moves((10, 0.1, 1), (10, -0.05, 0)), instruction=MARKUP)
    sketch(tmp_path, moves((20, 0.1, 1)), lost=lambda topic, now_s: topic == "scene" and 1 < now_s < 1.4)
    command = [sys.executable, "-m", "adp_ros", "dataset", "view", tmp_path, "--console", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as server:
        try:
            page.goto(re.search(r"http\S+", server.stderr.readline())[0])
            expect(page.locator(".episode")).to_have_text([re.compile("a gap of 0.4"), f"0{MARKUP}success, 2.0 s"])
            page.click(".episode >> nth=1")
            expect(page.locator("#time")).to_have_text("1.9 of 2.0 s")  # It has played to its end.
            expect(page.locator("#speed-now")).to_have_text("0.050 m/s")
            expect(page.locator("#gripper-now")).to_have_text("closed")
            page.locator("#playhead").fill("5")
            page.wait_for_function(f"() => Math.abs({RED} - 8 * 15) < 4")  # the 15th frame

            page.click("text=Start here")
            expect(page.locator("#edit-answer")).to_contain_text("1.5 of its 2.0 s")
            expect(page.locator("#trim-undo")).to_be_visible()
            page.fill("#new-instruction", "wave")
            page.click("text=Relabel >> visible=true")
            expect(page.locator(".episode").last).to_have_text("0wavesuccess, edited, 1.5 s")
            page.click("#withdraw")
            expect(page.locator("#tally")).to_contain_text("1 episode, 1 looking wrong, 1 withdrawn")
            assert "wave" not in [steps.instruction for steps in read_dataset(tmp_path)]
            page.click("#restore")
            expect(page.locator("#withdraw")).to_be_visible()
            page.set_viewport_size({"width": 390, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= 390 and not page.locator("img").count()
        finally:
            server.send_signal(signal.SIGINT)
        assert server.communicate()[1] == "" and server.returncode == 0
    steps = read_dataset(tmp_path)[0]
    assert (steps.instruction, len(steps.actions)) == ("wave", 15)
