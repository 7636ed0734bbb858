"""Everything that needs a GPU, in one run of under ten minutes: `measure_gpu.py OUT_FOLDER`.

tests    test/policy/test_gpu.py
table    each way to prune and each precision, with one view and two, beside stock
memory   int4 alone in its process: its peak memory, and how long it takes to be ready
tuning   changes that might be faster, each way to compute each product, and the kernels that take the time

Each step runs in its own process with its own time limit, and writes OUT_FOLDER/STEP.log as it goes.
`--steps` runs only some. `--checkpoint adp_ros/policy/bundled` tries the script itself on a CPU.
"""

import argparse
import gc
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch._inductor.config
from torch.nn.attention import SDPBackend

from adp_ros.benchmark import hardware, synthetic
from adp_ros.benchmark.bench import Bench, bare_policy
from adp_ros.cli.bench import describe_table
from adp_ros.policy import engine, products
from adp_ros.policy.model import empty_model
from adp_ros.policy.precision import PRECISIONS, available, choose_device
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.pruning.reuse import Reuse
from adp_ros.policy.weights import fill

ENDS_S = {"tests": 160, "table": 390, "memory": 440, "tuning": 570}  # a step may use what those before it left
TABLE = [(Adp, 0.5, "bfloat16"), (Reuse, 0.25, "bfloat16"), (Reuse, 0.25, "float8"), (Adp, 0.5, "int4")]
RUNS = 20
KEEPS = [1.0, 0.5]
TEST_WORKERS = 8
TESTS = Path(__file__).parents[1] / "test/policy/test_gpu.py"
DEVICE = choose_device("auto")
BFLOAT16 = PRECISIONS["bfloat16"]


def table(checkpoint):
    model, text, instruction = synthetic.model_to_time(checkpoint, DEVICE, BFLOAT16)
    print(hardware.describe(DEVICE))
    for method_class, keep, dtype in TABLE:
        print(f"\n{method_class.__name__} in {dtype}")
        if PRECISIONS[dtype] not in available(DEVICE):
            print("This device cannot run it.")
            continue
        try:
            bench = Bench(model, text, instruction, method_class, keep, RUNS)
            for result in bench.tables(PRECISIONS[dtype], compile=True, view_counts=[1, 2]):
                print("\n".join(describe_table(result, keep)))
                print(f"Agrees with stock: {result['agrees']}. Fell back: {result['fallback']}")
        except (ValueError, RuntimeError) as error:  # as when a card has no room for it beside stock
            print(f"Failed: {error}")
        gc.collect()


def memory(checkpoint):
    int4 = PRECISIONS["int4"]
    model, text, instruction = synthetic.model_to_time(checkpoint, DEVICE, int4)
    print(f"Peak GB while loading: {hardware.peak_memory_gb(DEVICE)}")
    fast = engine.make_engine(model, int4, compile=True)
    for method_class, keep in ((Adp, 0.5), (Reuse, 0.25)):
        started_s = time.perf_counter()
        bare_policy(fast, text, method_class).session().warm_up(instruction, [1.0, keep], views=2)
        print(f"{method_class.__name__}, two views: ready in {time.perf_counter() - started_s:.1f} s.")
        print(f"Peak GB so far: {hardware.peak_memory_gb(DEVICE)}. Fell back: {fast.fallback_reason}")
        if DEVICE.type == "cuda":
            print(f"With what torch held in reserve: {torch.cuda.max_memory_reserved() / 1e9:.2f}")


@contextmanager
def without_norm_gains(model):
    """The most that folding the gains into the next products could save. The actions are wrong."""
    for layer in model.llama.layers[1:]:  # ADP reads the first layer's gain
        layer.input_layernorm.weight = None
        layer.post_attention_layernorm.weight = None
    yield


CANDIDATES = {
    "as it is": lambda model: nullcontext(),
    "plain products": lambda model: mock.patch.object(products, "best_way", lambda _: products.PLAIN),
    "cuDNN attention": lambda model: mock.patch.object(engine, "ATTENTION", [SDPBackend.CUDNN_ATTENTION]),
    "no norm gains": without_norm_gains,
    "tuned Triton kernels": lambda model: torch._inductor.config.patch(coordinate_descent_tuning=True),
}


def tuning(checkpoint):
    exact, text, instruction = synthetic.model_to_time(checkpoint, DEVICE, BFLOAT16)
    time_patch_embedding(exact.shape)
    for name, change in CANDIDATES.items():
        torch.compiler.reset()
        model = fill(empty_model(exact.shape), exact.get_parameter, DEVICE, BFLOAT16)
        with change(model):
            call = time_candidate(name, model, text, instruction)
        if name == "as it is":
            print_products()
            print_kernels(call)


def time_candidate(name, model, text, instruction):
    """With one view. Returns a function that makes one pruned call."""
    fast = engine.make_engine(model, BFLOAT16, compile=True)
    policy = bare_policy(fast, text, Adp)
    frames = synthetic.frames(1, np.random.default_rng(0))
    proprio = np.zeros(model.shape.proprio_values)
    for keep in KEEPS:
        calls = [policy.predict(frames, instruction, proprio, keep) for _ in range(1 + RUNS)]
        first_s, *later_s = (sum(call.stages_s.values()) for call in calls)
        print(f"{name}, keep {keep}: {np.median(later_s) * 1e3:.2f} ms, and {first_s:.1f} s at first")
    print(f"Fell back: {fast.fallback_reason}")
    return lambda: policy.predict(frames, instruction, proprio, KEEPS[-1])


def time_patch_embedding(shape):
    """Its inputs are no multiple of 8. This shows the most that padding them could save."""
    inputs = 3 * shape.patch_size**2
    for width in (inputs, inputs + -inputs % products.ALIGNMENT):
        x = torch.randn(shape.view_tokens, width, dtype=torch.bfloat16, device=DEVICE)
        weight = torch.randn(shape.towers[0].width, width, dtype=torch.bfloat16, device=DEVICE)
        times_s = products.time_ways({"plain": torch.nn.functional.linear}, x, weight)
        print(f"Patch embedding with {width} inputs: {times_s['plain'] * 1e6:.0f} us")


def print_products():
    for size, times_s in products.TIMES_S.items():
        ways = ", ".join(f"{name} {time_s * 1e6:.0f}" for name, time_s in times_s.items())
        print(f"{size.rows} x {size.inputs} x {size.outputs}, in us: {ways}. Chose {products.best_way(times_s)}.")


def print_kernels(call):
    with torch.profiler.profile() as profile:
        call()
    order = "self_device_time_total" if DEVICE.type == "cuda" else "self_cpu_time_total"
    print(profile.key_averages().table(sort_by=order, row_limit=25, max_name_column_width=80))


def run_steps(options):
    """Whether all ended well and in time."""
    options.out.mkdir(parents=True, exist_ok=True)
    started_s = time.monotonic()
    codes = []
    for step in options.steps:
        command = [__file__, options.out, "--checkpoint", options.checkpoint, "--only", step]
        if step == "tests":
            command = ["-m", "pytest", "-v", "-n", str(TEST_WORKERS), "--dist", "load", TESTS]
        path = options.out / f"{step}.log"
        with path.open("w") as log:
            process = subprocess.Popen([sys.executable, "-u", *command], stdout=log, stderr=log, start_new_session=True)
        try:
            process.wait(started_s + ENDS_S[step] - time.monotonic())
        except subprocess.TimeoutExpired:
            print(f"{step} ran out of time.")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        codes.append(process.wait())
        print(f"{step} ended with {codes[-1]} after {time.monotonic() - started_s:.0f} s. See {path}.", flush=True)
    return not any(codes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--checkpoint", default="7b")
    parser.add_argument("--steps", nargs="+", choices=ENDS_S, default=list(ENDS_S))
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.only:
        sys.exit(0 if run_steps(options) else 1)
    with torch.inference_mode():
        {"table": table, "memory": memory, "tuning": tuning}[options.only](options.checkpoint)
