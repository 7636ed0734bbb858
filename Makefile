PYTHON ?= python3
SEEDS ?= 0 1 2
VENV_PYTHON := .venv/bin/python
PIP := $(VENV_PYTHON) -m pip
# An NVIDIA card shows as a device, through WSL, or by its PCI vendor even before it has a driver.
NVIDIA := $(wildcard /dev/nvidia* /usr/lib/wsl/lib/libcuda*)$(shell grep -ls 0x10de /sys/bus/pci/devices/*/vendor)
TORCH_BUILD ?= $(if $(NVIDIA),cuda,cpu)
# Sourcing ROS, or leaving it, changes which rclpy the venv should use.
READY := .venv/ready-$(TORCH_BUILD)-$(or $(ROS_DISTRO),no-ros)$(ROLE:%=-%)
# ROLE=robot leaves out the model's packages and the tests'.
REQUIREMENTS := $(if $(filter robot,$(ROLE)),-c requirements/pins.txt -r requirements/robot.txt setuptools,-r requirements/pins.txt)
# The pytest plugins of a ROS install are written for an older pytest.
PYTEST := PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(VENV_PYTHON) -m pytest -p xdist.plugin -n 2
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
apt = { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq $(1); } \
	|| { echo "Install your system's equivalent of $(1), then run make again." >&2; exit 1; }

.PHONY: demo lint check test test-newest setup gl

demo: setup gl
	$(VENV_PYTHON) -m adp_ros run --video demo.mp4 $(ARGS)

lint: setup
	$(VENV_PYTHON) -m ruff check .
	$(VENV_PYTHON) -m ruff format --check .
	$(VENV_PYTHON) -m mypy

# The quick part of `make test`, for use while you work.
check: lint gl
	$(PYTEST) -m "not live and not slow" $(ARGS)

test: lint gl
	@command -v cc >/dev/null || $(call apt,gcc libc6-dev)
	@command -v ip >/dev/null || $(call apt,iproute2)
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null \
		|| $(call apt,chromium)
	$(PYTEST) --dist loadgroup $(ARGS)

# As a user installs it, with no pin: the newest versions that setup.py allows must do the task too.
test-newest: gl
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install -q --upgrade --upgrade-strategy eager ".[ros]"
	cd .venv-newest && for seed in $(SEEDS); do \
		bin/adp run --json seed:=$$seed 2>run.log | grep '"successes": 1,.*"error": null' || { cat run.log; exit 1; }; \
	done

setup: $(READY)

$(READY): $(wildcard requirements/*.txt) setup.py
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 10) <= sys.version_info[:2] <= (3, 12) else "Use Python 3.10 to 3.12: make PYTHON=...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(call apt,python3-venv)
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	rm -f .venv/ready-*
ifneq ($(ROLE),robot)
	$(VENV_PYTHON) requirements/prepare_torch.py $(TORCH_BUILD)
endif
ifdef ROS_DISTRO
	$(PIP) uninstall -qqq -y -r requirements/ros.txt
	$(PIP) install -q --prefer-binary $(REQUIREMENTS)
else
	$(PIP) install -q --prefer-binary $(REQUIREMENTS) -r requirements/ros.txt
endif
	$(PIP) install -q --no-deps --no-build-isolation -e .
	@$(VENV_PYTHON) -c 'import rclpy.node' || { echo "rclpy needs the Python that ROS was built for: remove .venv, then make PYTHON=/usr/bin/python3" >&2; exit 1; }
	touch $@

gl:
	@$(PYTHON) -c 'import ctypes.util as u, sys; sys.exit(not u.find_library("OSMesa"))' || $(call apt,libosmesa6)
