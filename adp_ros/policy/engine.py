"""Run the model on its device: plainly on a CPU, and on CUDA compiled, as one graph per token count."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from adp_ros.errors import AdpError
from adp_ros.policy.model import Model, Prompt
from adp_ros.policy.pruning import Quotas

Outputs: TypeAlias = tuple[Tensor, Tensor | None]  # normalised actions, kept tokens
Runner: TypeAlias = Callable[[Tensor, Tensor | None], Outputs]  # from pixels and proprio

# In normalised actions. The official code differs from itself by 0.023 between bfloat16 and float32.
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.05}
MIN_SHARED_TOKENS = 0.9  # rounding may swap tokens whose scores nearly tie


class Engine:
    """The plain path."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def runner(self, pixels: Tensor, prompt: Prompt, proprio: Tensor | None, quotas: Quotas | None) -> Runner:
        """A function for inputs shaped like these. Its outputs last until any runner is called again."""
        return lambda pixels, proprio: self.model(pixels, prompt, proprio, quotas)


class CompiledEngine(Engine):
    """Compiles one block of each kind, for any sequence length, and checks every runner against the plain path.

    Attention is unmasked, so padding to a fixed length would change the actions. Runners have exact lengths,
    and since the compiled code takes any length, a new instruction costs no compilation.
    """

    def __init__(self, model: Model, backend: str | Callable[..., object] = "inductor") -> None:
        super().__init__(model)
        for tower in model.towers:
            for block in tower.get_submodule("blocks").children():
                block.forward = torch.compile(block.forward, fullgraph=True, dynamic=False, backend=backend)
        for layer in model.llama.layers:
            layer.forward = partial(_any_length, torch.compile(layer.forward, fullgraph=True, backend=backend))

    def runner(self, pixels: Tensor, prompt: Prompt, proprio: Tensor | None, quotas: Quotas | None) -> Runner:
        run = self.capture(super().runner(pixels, prompt, proprio, quotas), pixels, proprio)
        actions, kept = run(pixels, proprio)
        with torch.compiler.set_stance("force_eager"):
            visual = self.model.see(pixels)
            plain_kept = self.model.choose(visual, prompt, quotas)
            plain_actions = self.model.head(self.model.think(visual, kept, prompt, proprio))
        error = float((actions - plain_actions).abs().max())
        shared = 1.0 if kept is None or plain_kept is None else float(torch.isin(kept, plain_kept).float().mean())
        if not (error <= TOLERANCE[visual.dtype] and shared >= MIN_SHARED_TOKENS):
            raise AdpError(
                f"The fast path disagrees with the plain one: actions differ by {error:.3g}, and {shared:.0%} of the "
                "kept tokens are the same. Turn it off with compile:=false, and report your torch version and GPU."
            )
        return run

    def capture(self, run: Runner, pixels: Tensor, proprio: Tensor | None) -> Runner:
        return run


def _any_length(layer: Callable[[Tensor, Tensor], Tensor], x: Tensor, table: Tensor) -> Tensor:
    torch._dynamo.maybe_mark_dynamic(x, 1)
    torch._dynamo.maybe_mark_dynamic(table, 0)
    return layer(x, table)


class CudaEngine(CompiledEngine):
    """Replays each runner as one CUDA graph, so a pass costs one launch."""

    def capture(self, run: Runner, pixels: Tensor, proprio: Tensor | None) -> Runner:
        # Captured on zeros and checked on the real inputs, so a graph that ignored its inputs would be caught.
        held_pixels = torch.zeros_like(pixels)
        held_proprio = None if proprio is None else torch.zeros_like(proprio)
        with torch.cuda.device(pixels.device):
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                run(held_pixels, held_proprio)  # compiling and autotuning cannot happen during capture
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(graph, stream=stream):
                outputs = run(held_pixels, held_proprio)

        def replay(pixels: Tensor, proprio: Tensor | None, _keep_prompt_alive: Runner = run) -> Outputs:
            held_pixels.copy_(pixels)
            if held_proprio is not None and proprio is not None:
                held_proprio.copy_(proprio)
            graph.replay()
            return outputs

        return replay
