"""The shape of the code and of the manual, which no other test would notice going wrong."""

import ast
import os
import re
import runpy
import subprocess
import sys
from collections import Counter

import pytest
from common import ROOT

from adp_ros.cli.main import main
from adp_ros.control.stops import STOPS

# From the top. A part may import from any row below its own, and from no other part in its row.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["nodes", "doctor"],
    ["evaluation", "benchmark", "training", "web"],
    ["datasets"],
    ["bags"],
    ["cameras"],
    ["ros"],
    ["display"],
    ["arms"],
    ["assembly"],
    ["sim", "policy", "teleop"],
    ["settings", "jpeg"],
    ["control"],
    ["plugins", "hub", "instruction"],
    ["processes", "files", "intervals"],
    ["errors", "__init__"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
ROS = {
    "rclpy",
    "nav_msgs",
    "std_msgs",
    "std_srvs",
    "sensor_msgs",
    "geometry_msgs",
    "diagnostic_msgs",
    "trajectory_msgs",
}
KEPT_OUT = {
    "control": ROS | {"torch", "mujoco", "time"},
    "policy": ROS | {"mujoco"},
    "benchmark": ROS | {"mujoco"},
    "bags": ROS,
    "datasets": ROS | {"torch"},
}
SOURCES = {path: ast.parse(path.read_text()) for path in sorted((ROOT / "adp_ros").rglob("*.py"))}
OTHERS = {path: ast.parse(path.read_text()) for name in ("launch", "examples") for path in ROOT.glob(f"{name}/*.py")}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tools/*.md")]


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_imports_point_down():
    wrong = []
    for path, tree in SOURCES.items():
        part = path.relative_to(ROOT / "adp_ros").parts[0].removesuffix(".py")
        for names in imports(tree):
            points_up = names[0] == "adp_ros" and names[1] != part and DEPTH[names[1]] <= DEPTH[part]
            if points_up or names[0] in KEPT_OUT.get(part, ()):
                wrong.append(f"{path.relative_to(ROOT)} imports {'.'.join(names)}")
    assert wrong == []


def test_a_line_assigns_one_thing():
    wrong = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path, tree in (SOURCES | OTHERS).items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        if len(node.targets) > 1 or (isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple))
    ]
    assert wrong == []


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in SOURCES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_examples_are_short_and_documented():
    page = (ROOT / "docs/extending.md").read_text()
    examples = list(ROOT.glob("examples/*.py"))
    assert len(examples) >= 3
    for path in examples:
        assert len(path.read_text().splitlines()) < 40 and f"examples/{path.name}:" in page, path


def test_the_settings_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools/settings_page.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "Run python tools/settings_page.py"


@pytest.mark.parametrize("name", ["safety", "troubleshooting"])
def test_every_stop_is_documented(name):
    page = (ROOT / f"docs/{name}.md").read_text()
    assert [reason for reason in STOPS if f"`{reason}`" not in page] == []


def test_every_link_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert f"<version>{capsys.readouterr().out.split()[1]}</version>" in (ROOT / "package.xml").read_text()


def test_what_ros2_launch_imports_needs_only_yaml(tmp_path):
    """It runs in the system's Python, which has none of our requirements."""
    import yaml

    (tmp_path / "yaml").symlink_to(os.path.dirname(yaml.__file__))
    trees = [tree for path, tree in OTHERS.items() if path.parent.name == "launch"]
    lines = [ast.unparse(node) for tree in trees for node in tree.body if "from adp_ros" in ast.unparse(node)[:12]]
    assert lines
    code = "; ".join([*lines, "from adp_ros.settings import resolve", "resolve({'gate': 'my.py:Gate'})"])
    subprocess.run([sys.executable, "-S", "-c", code], env={"PYTHONPATH": f"{ROOT}:{tmp_path}"}, check=True)
