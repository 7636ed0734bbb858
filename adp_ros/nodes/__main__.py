"""Run one node: `python -m adp_ros.nodes NAME --ros-args ...`."""

import gc
import importlib
import inspect
import os
import signal
import stat
import sys
import traceback
from contextlib import suppress

from adp_ros.errors import AdpError, explain
from adp_ros.processes import ENDING_SIGNALS, die_with_parent

SPIN_S = 0.05  # the longest that a signal goes unnoticed


def prepare_the_log() -> None:
    """For its first line, rclpy has `inspect` list every module's file. That takes long enough to cost a heartbeat."""
    inspect.getframeinfo(sys._getframe())


def never_wait_for_the_log() -> None:
    """A launcher whose own output is blocked stops reading ours. Then we lose lines, and not the arm's next tick."""
    for stream in (sys.stdout, sys.stderr):
        if stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
            os.set_blocking(stream.fileno(), False)


def main(name: str) -> int:
    # The handlers only take note, so a signal never cuts a command to the arm in half.
    signals: list[int] = []
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda received, _: signals.append(received))
    die_with_parent()
    never_wait_for_the_log()

    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        gc.disable()  # Imports make little garbage, and looking for it takes a fifth of their time.
        module = importlib.import_module(f"adp_ros.nodes.{name}")
        gc.freeze()
        gc.enable()
        node_class = getattr(module, name.title())
        node = node_class()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        prepare_the_log()
        gc.freeze()  # a full collection of what start-up made would pause the loop
        try:
            while not signals and not node.done:
                executor.spin_once(timeout_sec=SPIN_S)
        finally:
            node.close()
            failure = node.failure  # read first: a worker thread may trip over the node's end
            executor.shutdown()
            node.destroy_node()
        if failure:
            raise failure
    except (AdpError, OSError) as error:
        print(f"{name}: {explain(error)}", file=sys.stderr)
        return 2
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    code = 1
    with suppress(BlockingIOError):
        code = main(sys.argv[1])
        sys.stderr.flush()
    os._exit(code)  # a worker thread may be deep in a download or a forward pass, and must not hold us up
