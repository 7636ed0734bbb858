"""Who can reach the graph, and by which transport.

`ros2 launch` imports this in the system's Python, so it may use only the standard library and PyYAML.
"""

import os
import re
import shlex
import tempfile
from pathlib import Path

from adp_ros.errors import AdpError
from adp_ros.files import CACHE, CONFIG
from adp_ros.settings import Settings

# One Ethernet packet, so that a loss costs that much of a frame and not 64 kB.
SMALL_PACKETS = """<propertiesPolicy><properties><property>
<name>fastdds.max_message_size</name><value>1400</value></property></properties></propertiesPolicy>"""
# Each of these would add to our profile, or replace it. Sourcing ROS sets some, so they do not show a user's choice.
OVERRULED = {
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",  # which leaves it to the profile, as on Humble
    "ROS_LOCALHOST_ONLY": "",
    "ROS_STATIC_PEERS": "",
    "ROS_DISCOVERY_SERVER": "",
    "RMW_FASTRTPS_USE_QOS_FROM_XML": "",
    "SKIP_DEFAULT_XML_FILE": "1",
}


def environment(settings: Settings, shared_memory: bool = False) -> dict[str, str]:
    """Variables to add for a process that joins the graph.

    Through shared memory, any program that joins or dies can hold a process up. So no node of ours uses it.
    """
    if settings.discovery == "environment":
        return {}
    if _middleware() == "fastrtps":
        profile = CONFIG / ("fastdds.xml" if shared_memory else "fastdds_driver.xml")
        if _spans_machines(settings):
            profile = _across_network(profile, settings.peer)
        return OVERRULED | {"FASTRTPS_DEFAULT_PROFILES_FILE": str(profile)}
    if settings.peer:
        raise AdpError("peer works only with Fast DDS. Unset RMW_IMPLEMENTATION, or use discovery:=environment.")
    if _middleware() == "cyclonedds":
        return OVERRULED | {"CYCLONEDDS_URI": f"file://{CONFIG / 'cyclonedds.xml'}"}
    raise AdpError(
        f"We cannot keep {os.environ['RMW_IMPLEMENTATION']} off the network. Unset RMW_IMPLEMENTATION, or set it up "
        "yourself and add discovery:=environment. docs/graph.md shows how for Zenoh."
    )


def terminal_advice(settings: Settings) -> str:
    """What another ROS program on this machine must set to see the graph. Empty if it needs nothing."""
    if settings.discovery == "environment":
        return ""
    if _middleware() == "cyclonedds":
        variable = "CYCLONEDDS_URI"
    elif os.environ.get("ROS_DISTRO") == "humble" and not _spans_machines(settings):
        variable = "FASTRTPS_DEFAULT_PROFILES_FILE"  # its Fast DDS does not answer on loopback otherwise
    else:
        return ""
    value = environment(settings, shared_memory=True)[variable]
    return f"Other ROS programs, a camera's driver too, see the graph after: export {variable}={shlex.quote(value)}"


def advice_for_hidden_topics(settings: Settings) -> str:
    """What to set if another program's topics cannot be seen."""
    shell = "export the arm's own RMW_IMPLEMENTATION and ROS_DOMAIN_ID"
    if settings.discovery == "environment":
        return f"If it runs already, {shell}."
    return f"If it runs on another machine or under Cyclone, add discovery:=environment and {shell}."


def _middleware() -> str:
    """Such as fastrtps or cyclonedds."""
    name = os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"
    return name.removeprefix("rmw_").partition("_")[0]


def _spans_machines(settings: Settings) -> bool:
    return settings.role in ("robot", "policy") or bool(settings.peer)


def _across_network(profile: Path, peer: str | None) -> Path:
    """A copy of a profile that listens on every interface. Humble's profiles cannot name variables."""
    text = profile.read_text(encoding="utf-8")
    text = re.sub("<interfaceWhiteList>.*</interfaceWhiteList>", "", text)
    text = text.replace("<rtps>", f"<rtps>{SMALL_PACKETS}")
    if peer:
        locator = f"<locator><udpv4><address>{peer}</address></udpv4></locator>"
        text = text.replace("<initialPeersList>", f"<initialPeersList>{locator}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as file:  # another node may be reading the last one
        file.write(text.encode())
    return Path(file.name).replace(CACHE / f"{profile.stem}_{peer or 'link'}.xml")
