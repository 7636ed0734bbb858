"""Replay a pass as one CUDA graph: resize, both towers at once, pruning, Llama and head, for the cost of one launch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from adp_ros.control.poses import Array
from adp_ros.policy.model import Model, Prompt
from adp_ros.policy.runner import Job, Outputs, Runner


class GraphRunner(Runner):
    def __init__(self, model: Model, prompt: Prompt, job: Job) -> None:
        from torch._inductor.cudagraph_trees import clear_cublas_manager  # slow to import, and only CUDA needs it

        super().__init__(model, prompt, job)
        # Captured on zeros and checked on real inputs, so a graph that ignored its inputs would be caught.
        blanks = [torch.zeros(*size, 3, dtype=torch.uint8) for size in job.frame_sizes]
        if job.has_proprio:
            blanks.append(torch.zeros(1, model.shape.proprio_values))
        with torch.cuda.device(model.device):
            self._pinned = [blank.pin_memory() for blank in blanks]
            self._held = [blank.to(model.device) for blank in blanks]
            self._side_stream = torch.cuda.Stream()
            graph = torch.cuda.CUDAGraph()
            self.forward(self._held)  # compiling and autotuning cannot happen during capture
            with (
                # After a failed capture, torch would leave the capture's stream as the current one.
                torch.cuda.stream(torch.cuda.current_stream()),
                # Graphs would otherwise share cuBLAS's scratch memory, and dropping one would free it under the others.
                clear_cublas_manager(),
                torch.cuda.graph(graph, stream=torch.cuda.Stream()),
            ):
                self._outputs = self.forward(self._held, self._at_once)
        self._graph: torch.cuda.CUDAGraph | None = graph

    def __call__(self, inputs: Sequence[Array]) -> Outputs:
        """Read the outputs before the next call: that wait is also what frees the pinned buffers."""
        if self._graph is None:
            return super().__call__(inputs)
        for values, pinned, held in zip(inputs, self._pinned, self._held, strict=True):
            np.copyto(pinned.numpy(), values)
            held.copy_(pinned, non_blocking=True)
        self._graph.replay()
        return self._outputs

    def drop_graph(self) -> None:
        self._graph = None

    def _at_once(self, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """One tower's matrices are too small to fill a GPU."""
        main_stream = torch.cuda.current_stream()
        self._side_stream.wait_stream(main_stream)
        with torch.cuda.stream(self._side_stream):
            beside = second()
        results = first(), beside
        main_stream.wait_stream(self._side_stream)
        return results
