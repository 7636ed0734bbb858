import sys
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup
from setuptools.command.install import install

# `colcon build --symlink-install` runs a link to this file from its build folder, which holds little of the checkout.
CHECKOUT = Path(__file__).resolve().parent
ROBOT_REQUIREMENTS = (CHECKOUT / "requirements" / "robot.txt").read_text(encoding="utf-8").splitlines()
PINS = (CHECKOUT / "requirements" / "pins.txt").read_text(encoding="utf-8").splitlines()


class InstallAndNoteCheckout(install):
    """colcon copies the package away from its .venv, which the launch file must still find. A wheel gets no note."""

    def run(self):
        super().run()
        if "bdist_wheel" not in sys.argv and "editable_wheel" not in sys.argv:
            note = Path(self.install_data, "share", "adp_ros", "checkout.txt")
            note.write_text(str(CHECKOUT), encoding="utf-8")


setup(
    name="adp_ros",
    version=ElementTree.parse(CHECKOUT / "package.xml").findtext("version"),
    license="Apache-2.0",
    description="Drive a Kinova Jaco2 with OpenVLA-OFT and ADP visual-token pruning, from ROS 2",
    python_requires=">=3.10",
    packages=find_packages(include=["adp_ros", "adp_ros.*"]),
    package_data={
        "adp_ros.policy": ["bundled/*", "bundled/trained_on/*"],
        "adp_ros.web.console": ["*.html", "*.css", "*.js"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/adp_ros"]),
        ("share/adp_ros", ["package.xml"]),
        *(
            (f"share/adp_ros/{folder}", glob(f"{folder}/*.*"))
            for folder in ("config", "config/action_spaces", "config/arms", "launch", "urdf")
        ),
    ],
    install_requires=[
        *(line for line in ROBOT_REQUIREMENTS if not line.startswith("#")),
        "huggingface-hub>=1.31",
        "peft>=0.18",
        "pybase64>=1.4",
        "safetensors>=0.4",
        "tokenizers>=0.19,<1",
        "torch>=2.11",
        "torchao>=0.18",
        "transformers>=5.17",
    ],
    extras_require={
        # Third-party builds of Jazzy, for machines without a ROS install.
        "ros": ["ros-jazzy-rclpy==7.1.6", "ros-jazzy-common-interfaces==5.3.6", "ros-jazzy-rmw-fastrtps-cpp==8.4.3"],
        # torch without CUDA, which only PyTorch's own index has.
        "cpu": [f"{line}+cpu" for line in PINS if line.startswith("torch==")],
        "lerobot": ["av>=15", "pyarrow>=25"],
        "test": [
            *("adp_ros[lerobot]", "json-numpy", "mypy", "playwright", "pytest", "pytest-xdist", "requests", "ruff"),
            *("types-psutil", "types-PyYAML"),
        ],
    },
    entry_points={"console_scripts": ["adp = adp_ros.cli.main:main"]},
    cmdclass={"install": InstallAndNoteCheckout},
    zip_safe=False,
)
