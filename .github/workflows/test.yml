# This workflow passes actionlint, but has never run.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test

  newest-versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-newest

  colcon:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    container:
      image: ros:${{ matrix.distro }}
      options: --shm-size=1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/adp_ros
      - name: Install and build
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          make -C src/adp_ros setup gl PYTHON=/usr/bin/python3
          colcon build --packages-select adp_ros
      - name: Launch the installed package
        run: |
          source install/setup.bash
          ros2 launch adp_ros jaco2.launch.py | tee launch.log
          grep "Episode 1: success" launch.log
      - name: Run the launch tests
        # The venv cannot see the Python packages that apt installed for `launch`, so they come last on its path.
        run: |
          source install/setup.bash
          cd src/adp_ros
          site=$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')
          echo /usr/lib/python3/dist-packages > "$site/system.pth"
          .venv/bin/python -c 'import launch_ros'
          PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest test/ros/test_launch.py
