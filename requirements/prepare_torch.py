"""`make setup` runs this before it installs the pins: `python requirements/prepare_torch.py cpu|cuda`.

PyPI's torch brings gigabytes of CUDA libraries. The CPU build satisfies the same pin, and so keeps them out.
"""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PINS = Path(__file__).with_name("pins.txt")
CPU_INDEX = os.environ.get("TORCH_CPU_INDEX", "https://download.pytorch.org/whl/cpu")


def installed_version() -> str:
    try:
        return metadata.version("torch")
    except metadata.PackageNotFoundError:
        return ""


def pip(*arguments: str) -> bool:
    """Whether it worked. A failure is expected here, so it prints nothing."""
    return subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, check=False).returncode == 0


def prepare(build: str, installed: str) -> None:
    is_cpu_build = installed.endswith("+cpu")
    if build == "cuda":
        if is_cpu_build:
            pip("uninstall", "--yes", "torch")
        return
    (version,) = re.findall(r"^torch==(\S+)", PINS.read_text(encoding="utf-8"), re.MULTILINE)
    if installed == f"{version}+cpu":
        return
    if installed and not is_cpu_build:  # A cluster's login node may share this venv with machines that have a GPU.
        return
    print("Installing torch without GPU support. For an NVIDIA GPU, run `make setup TORCH_BUILD=cuda`.", flush=True)
    install = ("install", "--no-deps", f"torch=={version}+cpu")
    # A lab's own mirror comes first.
    if not pip(*install) and not pip(*install, "--index-url", CPU_INDEX, "--retries", "1"):
        print(f"{CPU_INDEX} did not deliver it, so PyPI's larger build is installed. It needs no GPU either.")


if __name__ == "__main__":
    if sys.argv[1:] not in (["cpu"], ["cuda"]):
        sys.exit("TORCH_BUILD must be cpu or cuda.")
    prepare(sys.argv[1], installed_version())
