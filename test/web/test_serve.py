"""`adp serve`, from the packages that OFT's own clients use."""

import asyncio
import base64
import json
import pickle
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cv2
import json_numpy
import numpy as np
import pytest
import requests
from aiohttp.test_utils import TestClient, TestServer
from serving import STATE, TOKEN, serving

from adp_ros.cli.main import main
from adp_ros.control import Gate
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.policy import Policy, Session
from adp_ros.settings import resolve
from adp_ros.web.serve import clients, server, uploads, wire
from adp_ros.web.serve.app import make_app
from adp_ros.web.serve.client_gate import ClientGate, needs_state
from adp_ros.web.serve.clients import NEW_EPISODE_S
from adp_ros.web.serve.server import PolicyServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def url():
    with serving() as address:
        yield address


@pytest.fixture
def body(frames):
    return {"instruction": "put the cube on the plate", "full_image": frames[0], "state": STATE}


def post(url, body, **options):
    return requests.post(f"{url}/act", data=json_numpy.dumps(body), timeout=30, **options)


def test_ofts_client_gets_the_unpruned_actions_plain_and_encoded(url, body, tmp_path):
    expected = Policy.load(device="cpu").predict([body["full_image"]], body["instruction"], STATE).actions
    np.save(tmp_path / "frame.npy", body["full_image"])
    client = f"""
import json, json_numpy, numpy as np
json_numpy.patch()
import requests
seen = dict(full_image=np.load("frame.npy"), state=np.array({STATE.tolist()}), instruction={body["instruction"]!r})
plain = requests.post("{url}/act", json=seen | dict(wrist_image=seen["full_image"])).json()
encoded = json.loads(requests.post("{url}/act", json=dict(encoded=json.dumps(seen))).json())
for actions in plain, encoded:
    assert type(actions) is list and [(a.shape, a.dtype) for a in actions] == [((7,), float)] * 8
np.save("actions.npy", [plain, encoded])
"""
    subprocess.run([sys.executable, "-c", client], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "actions.npy"), [expected] * 2, atol=1e-6)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: post(url, body | {"state": STATE.tolist()}), range(12)))
    assert {(reply.text, reply.headers["X-Pruned"]) for reply in replies} == {(replies[0].text, "false")}
    assert requests.get(f"{url}/health").json()["status"] == "ok"


def array(dtype="|u1", shape=(1, 1, 3), data=b"abc"):
    return {"__numpy__": base64.b64encode(data).decode(), "dtype": dtype, "shape": list(shape)}


def test_each_bad_field_is_named(url, body):
    bad = {
        "instruction": [None, "", 7, "x" * 501, "\0"],
        "state": [
            *(None, "1", np.zeros(7), np.full(8, np.nan), [10**400] * 8, [[0]] * 8, array("<U1"), np.zeros((8, 1))),
            *(np.zeros((2, 8)), np.float32(0), [np.float32("nan")] * 8, [], [np.zeros(4)] * 2),
        ],
        "full_image": [
            *(None, [[[0, 0, 0]]], np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)),
            *(array("|O", [1], pickle.dumps(print)), array([["a", "|O"]]), array("V3"), array(shape=(10**9, 10**9, 3))),
            *(array(shape=(1.0, 1, 3)), array(data=b"ab"), array() | {"__numpy__": "é!"}, np.zeros((9000, 1, 3), "u1")),
        ],
        "encoded": ["{}"],
    }
    for name, values in bad.items():
        for value in values:
            reply = post(url, body | {name: value})
            assert reply.status_code == 400 and name in reply.json()["error"], (name, value)
    for data in (b"", b"\xff\xfe\x00", b"[]", b"[" * 100_000, b'{"encoded": 1}', b'{"encoded": "["}', b'"\\ud800"'):
        assert requests.post(f"{url}/act", data=data).status_code == 400
    assert "top level" in post(url, {"observation": body}).json()["error"]
    assert post(url, body).ok


def test_every_way_of_writing_a_body_that_deploy_py_takes_gives_the_same_actions(url, body):
    state = np.array([0, -0.5, 0.25, 3, 0, 0, 1, 1])
    body = body | {"state": state, "depth": np.array(["a"]), "pose": float("nan")}
    expected = post(url, body).text
    states = [state[None], [state.tolist()], [state], list(state.astype("f4")), state.astype(">f2")]
    states += [[*state[:6], True, np.True_], array("float64", [-1], state.tobytes()) | {"shape": 8}]
    image = array("uint8", (-1, 640, 3)) | {"__numpy__": base64.encodebytes(body["full_image"].tobytes()).decode()}
    for change in [*({"state": value} for value in states), {"full_image": image}]:
        assert post(url, body | change).text == expected, change
    for encoding in ("utf-8-sig", "utf-16"):
        assert requests.post(f"{url}/act/", data=json_numpy.dumps(body).encode(encoding)).text == expected


def test_stalled_uploads_hold_bounded_memory_block_nobody_and_end_quietly(micro, body, monkeypatch, caplog):
    data = json_numpy.dumps(body)
    monkeypatch.setattr(uploads, "MAX_HELD_BYTES", 2 * len(data))
    held_bytes, read = [], uploads.UploadReader.read
    monkeypatch.setattr(uploads.UploadReader, "read", lambda self, *given: readers.append(self) or read(self, *given))
    readers = []
    app = make_app(PolicyServer(Policy.load(micro, "cpu"), resolve({"gate": "off"})))

    async def stall(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        writer.write((head + data[:-9]).encode())
        return reader, writer

    async def until(condition):
        while not condition():
            held_bytes.extend(reader.held_bytes for reader in readers[:1])
            await asyncio.sleep(0.001)

    async def scenario():
        async with TestClient(TestServer(app)) as client:
            stalled = []
            for count in range(1, 9):
                stalled.append(await stall(client.port))
                await until(lambda: len(readers) == count and readers[0].held_bytes % (len(data) - 9) == 0)  # noqa: B023
            await until(lambda: readers[0].held_bytes == 2 * (len(data) - 9))
            assert (await client.post("/act", data=data)).status == 200
            stalled[0][1].write(data[-9:].encode())
            assert b" 503 " in await stalled[0][0].readline()
            for _, writer in stalled:
                writer.transport.abort()
            await until(lambda: readers[0].held_bytes == 0)
            monkeypatch.setattr(uploads, "MAX_UPLOAD_S", 0.05)
            reader, writer = await stall(client.port)
            assert b" 408 " in await reader.readline() and readers[0].held_bytes == 0
            writer.transport.abort()

    asyncio.run(asyncio.wait_for(scenario(), 30))
    assert len(data) < max(held_bytes) <= 2 * len(data) and "Traceback" not in caplog.text


def test_an_oversize_body_is_refused_unread(url):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=10) as connection:
        connection.sendall(b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert b" 413 " in connection.recv(4096)
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=10) as connection:
        connection.sendall(b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: x\r\n\r\n")
        assert b" 400 " in connection.recv(4096)  # `serving` checks that the log has no traceback
    assert requests.post(f"{url}/act", data=iter([bytes(1 << 20)] * 25)).status_code == 413


def test_other_sites_and_machines_need_more(url, body, capsys, monkeypatch):
    for headers in ({"Origin": "http://site.test"}, {"Origin": "null"}, {"Host": "site.test"}):
        assert post(url, body, headers=headers).status_code == 403
    monkeypatch.delenv("ADP_TOKEN", raising=False)
    assert main(["serve", "--host", "0.0.0.0"]) == 2 and "ADP_TOKEN" in capsys.readouterr().err
    assert main(["serve", "--port", url.rpartition(":")[2]]) == 2 and "in use" in capsys.readouterr().err


@pytest.mark.parametrize("host", ["0.0.0.0:8777", "0.0.0.0", "[::]:8777"])
def test_a_program_may_name_the_wildcard_address_as_ofts_client_does_and_a_browser_may_not(url, body, host):
    assert post(url, body, headers={"Host": host}).status_code == 200
    for origin in (f"http://{host}", "http://site.test", "null"):
        assert post(url, body, headers={"Host": host, "Origin": origin}).status_code == 403
    # A link or an image on another site's page arrives like this.
    assert requests.get(f"{url}/health", headers={"Host": host}).status_code == 403


def test_a_name_that_only_starts_like_the_wildcard_address_is_refused(url, body):
    assert post(url, body, headers={"Host": "0.0.0.0.site.test:8777"}).status_code == 403


@pytest.mark.slow
def test_a_token_and_a_gate_for_each_client(body, tmp_path):
    space = (BUNDLED_POLICY / "action_space.yaml").read_text().replace("closed: 0.0", "closed: -99")
    (tmp_path / "open.yaml").write_text(space)  # so that no answer to these random frames is a grasp
    with serving("--keep", 0.5, "--action-space", tmp_path / "open.yaml", ADP_TOKEN=TOKEN) as url:
        assert [post(url, body, params={"token": t}).status_code for t in (None, "é", TOKEN)] == [401, 401, 200]
        assert requests.get(f"{url}/health").status_code == 401
        reasons = {"moving": [], "resting": []}
        for step in range(6):
            for client, step_m in (("moving", 0.03), ("resting", 0)):
                fields = body | {"client": client, "state": STATE + np.eye(8)[0] * step * step_m}
                headers = post(url, fields, headers={"Authorization": f"Bearer {TOKEN}"}).headers
                assert (headers["X-Pruned"] == "true") == (headers["X-Reason"] == "coarse")
                reasons[client].append(headers["X-Reason"])
    assert reasons["moving"] == ["warm_up", "coarse", "coarse", "coarse", "limit", "coarse"]
    assert reasons["resting"] == ["warm_up", *["still"] * 5]


def test_the_papers_gate_needs_no_state():
    gate, reasons = ClientGate(Gate.preset("paper"), None), []
    for speed in (1, 2, 0.5, 1):
        reasons.append(gate.decide(None)[1])
        gate.answered(np.full((8, 7), speed))
    assert not needs_state(Gate.preset("paper")) and reasons == ["warm_up", "warm_up", "coarse", "fine"]


def test_each_client_has_its_own_session_which_a_pause_ends_and_a_crowd_does_not(micro, frames, monkeypatch):
    policy, used = Policy.load(micro, "cpu"), []
    predict = Session.predict
    monkeypatch.setattr(Session, "predict", lambda self, *given, **more: used.append(self) or predict(self, *given))
    monkeypatch.setattr(clients, "MAX_CLIENTS", 2)
    served = PolicyServer(policy, resolve({"gate": "paper"}))
    fields, _ = wire.read_body(json_numpy.dumps({"full_image": frames[0], "instruction": "cube on plate"}).encode())
    later_s = 5 + NEW_EPISODE_S
    calls = [("a", 0), ("b", 1), ("a", 2), ("b", 3), ("a", 4), *((client, later_s) for client in "aabca")]
    reasons = [served.act(fields | {"client": client}, "", now_s)[1] for client, now_s in calls]
    assert [used.index(session) for session in used] == [0, 1, 0, 1, 0, 5, 5, 7, 8, 5]
    assert [i for i, reason in enumerate(reasons) if reason == "warm_up"] == [0, 1, 2, 3, 5, 6, 7]
    assert reasons[8] == "crowded"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("next(iter([]))", "StopIteration"),
        ("raise SystemExit('enough')", "SystemExit: enough"),
        ("return True", "Mine.observe returned a value"),
    ],
)
def test_a_gate_that_fails_gives_a_500_and_its_client_begins_afresh(micro, body, tmp_path, caplog, line, message):
    text = f"from adp_ros.control import Gate\nclass Mine(Gate):\n    def observe(self, commanded, measured): {line}\n"
    (tmp_path / "mine.py").write_text(text)
    app = make_app(PolicyServer(Policy.load(micro, "cpu"), resolve({"gate": f"{tmp_path}/mine.py:Mine"})))

    async def ask_three_times():
        async with TestClient(TestServer(app)) as client:
            replies = [await client.post("/act", data=json_numpy.dumps(body)) for _ in range(3)]
            return [reply.status for reply in replies], await replies[1].json()

    statuses, failure = asyncio.run(asyncio.wait_for(ask_three_times(), 30))
    assert statuses == [200, 500, 200] and message in failure["error"] and "Traceback" in caplog.text


@pytest.mark.slow
def test_the_examples_are_served_and_health_names_them(body, tmp_path):
    space = (BUNDLED_POLICY / "action_space.yaml").read_text().replace("closed: 0.0", "closed: -99")
    (tmp_path / "open.yaml").write_text(space)
    gate = f"gate:={EXAMPLES}/travel_gate.py:TravelGate"
    pruning = f"pruning:={EXAMPLES}/pruning_method.py:MostChanged"
    with serving("--action-space", tmp_path / "open.yaml", gate, pruning) as url:
        replies = [
            post(url, body | {"state": STATE + np.eye(8)[0] * x_m}, params={"client": "a"}) for x_m in (0, 0.08, 0.09)
        ]
        assert post(url, body).headers["X-Reason"] == "unnamed"
        health = requests.get(f"{url}/health").json()
    seen = [(reply.headers["X-Pruned"], reply.headers["X-Reason"]) for reply in replies]
    assert seen == [("false", "warm_up"), ("true", "fast"), ("false", "slow")]
    assert re.fullmatch(r"travel_gate\.py:TravelGate@\w{12}", health["gate"])
    assert re.fullmatch(r"pruning_method\.py:MostChanged@\w{12}", health["pruning"])


def test_what_a_pruning_method_remembers_of_one_client_is_safe_from_another(micro, frames):
    names = {"gate": f"{EXAMPLES}/travel_gate.py:TravelGate", "pruning": f"{EXAMPLES}/pruning_method.py:MostChanged"}
    served = PolicyServer(Policy.load(micro, "cpu", pruning=names["pruning"]), resolve(names))

    def kept(client, frame, x_m):
        seen = {"client": client, "full_image": frame, "instruction": "cube on plate", "state": np.eye(8)[0] * x_m}
        return served.act(wire.read_body(json_numpy.dumps(seen).encode())[0], "", 0)[0].kept

    third = 255 - frames[0]
    assert kept("alone", frames[0], 0) is None
    alone = kept("alone", frames[1], 0.1)
    assert kept("a", frames[0], 0) is kept("b", third, 0) is None
    assert kept("a", frames[1], 0.1) == alone != kept("b", frames[1], 0.1)


def test_a_pruning_methods_mistake_is_not_blamed_on_the_request(micro, body, tmp_path):
    text = "from adp_ros.policy.pruning import PruningMethod\nclass Mine(PruningMethod):\n    select = id\n"
    text += "from adp_ros.control import Gate\nclass Always(Gate):\n    prune = True\n    observe = lambda *_: None\n"
    (tmp_path / "mine.py").write_text(text)
    names = {"gate": f"{tmp_path}/mine.py:Always", "pruning": f"{tmp_path}/mine.py:Mine"}
    served = PolicyServer(Policy.load(micro, "cpu", pruning=names["pruning"]), resolve(names))
    with pytest.raises(server.ServerError, match=r"Mine\.select returned"):
        served.act(wire.read_body(json_numpy.dumps(body).encode())[0], "", 0)


def test_a_missing_gate_or_pruning_method_is_refused_before_the_model_loads(tmp_path, capsys):
    for name in ("gate", "pruning"):
        assert main(["serve", "--port", "0", "--checkpoint", str(tmp_path), f"{name}:={tmp_path}/absent.py:Mine"]) == 2
        assert "no file" in capsys.readouterr().err


def test_views_come_from_the_request(micro, frames):
    policy = Policy.load(micro, "cpu")
    served = PolicyServer(policy, resolve({"gate": "off"}))
    served.warm_up()

    def ask(**images):
        fields, _ = wire.read_body(json_numpy.dumps(images | {"instruction": "cube on plate"}).encode())
        return served.act(fields, "", 0)[0].actions

    assert np.array_equal(ask(full_image=frames[0]), policy.predict(frames[:1], "cube on plate").actions)
    assert np.array_equal(
        ask(my_wrist=frames[1], full_image=frames[0]), policy.predict(frames, "cube on plate").actions
    )
    with pytest.raises(AdpError, match="left_wrist, right_wrist"):
        ask(full_image=frames[0], left_wrist=frames[1], right_wrist=frames[1])
    served = PolicyServer(policy, resolve({"gate": "off"}), views=1)
    assert np.array_equal(ask(full_image=frames[0], wrist_pose=[1], my_wrist=frames[1]), ask(full_image=frames[0]))
    served = PolicyServer(policy, resolve({"gate": "off"}), views=2)
    with pytest.raises(AdpError, match="wrist_image is missing"):
        ask(full_image=frames[0])


@pytest.mark.slow
def test_the_official_actions_come_over_http(shared, oracle_checkpoint):
    cases = json.loads((shared / "oracle/cases.json").read_text())["cases"]
    cases = [case for case in cases if case["variant"] == "small" and not case["kept"] and case["center_crop"]]
    assert {len(case["images"]) for case in cases} == {1, 2}
    with ExitStack() as stack:
        url = stack.enter_context(serving("--checkpoint", oracle_checkpoint("small")))
        for case in cases:
            images = [cv2.imread(str(shared / "oracle" / name), cv2.IMREAD_COLOR_RGB) for name in case["images"]]
            body = dict(zip(("full_image", "wrist_image"), images, strict=False), instruction=case["instruction"])
            reply = post(url, body | ({"state": np.array(case["proprio"])} if case["proprio"] else {}))
            np.testing.assert_allclose(json_numpy.loads(reply.text), case["actions"], atol=1e-3)
