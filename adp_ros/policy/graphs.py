"""Record a pass as a CUDA graph, and replay it. A graph reads and writes fixed memory, which this file manages."""

import weakref
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from adp_ros.control.poses import Array
from adp_ros.policy.model import Prompt
from adp_ros.policy.pruning import PruningMethod
from adp_ros.policy.pruning.checks import scratch_copy, state_tensors
from adp_ros.policy.runner import Outputs, Runner

HEADROOM = 1.125  # so that a store for one instruction also has room for a longer one


class StateSlot:
    """The memory in which graphs find one attribute of a pruning method.

    It is lent to one method object at a time, so a session that calls again and again copies nothing.
    """

    def __init__(self, name: str, like: Tensor) -> None:
        self.memory = like.new_empty(int(like.numel() * HEADROOM))
        self._name = name
        self._lent: Tensor | None = None
        self._borrower: weakref.ref[PruningMethod] | None = None

    def lend_to(self, method: PruningMethod) -> None:
        """Move the method's attribute into this memory. Whichever method had it before gets a copy of its own."""
        tensor = getattr(method, self._name)
        if tensor is self._lent:
            return
        borrower = self._borrower() if self._borrower else None
        if borrower is not None and getattr(borrower, self._name) is self._lent:
            setattr(borrower, self._name, getattr(borrower, self._name).clone())
        self._lent = self.memory[: tensor.numel()].view(tensor.shape).copy_(tensor)
        self._borrower = weakref.ref(method)
        setattr(method, self._name, self._lent)


class GraphMemory:
    """What the graphs of one model share, so that each further graph costs little memory.

    They never run at once, and each one's outputs are read before the next replay, which may overwrite them.
    """

    def __init__(self) -> None:
        self.graphs: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()
        self._slots: weakref.WeakValueDictionary[tuple[str, torch.dtype], StateSlot] = weakref.WeakValueDictionary()

    @cached_property
    def streams(self) -> tuple[torch.cuda.Stream, torch.cuda.Stream]:
        """For capturing, and for the second tower. torch reuses memory only within a stream."""
        return torch.cuda.Stream(), torch.cuda.Stream()

    def slot(self, name: str, like: Tensor) -> StateSlot:
        slot = self._slots.get((name, like.dtype))
        if slot is None or len(slot.memory) < like.numel():
            slot = StateSlot(name, like)
            self._slots[name, like.dtype] = slot
        return slot


class GraphRunner(Runner):
    """Replays a pass as one CUDA graph: resize, both towers at once, pruning, Llama and head, in one launch."""

    _graph: torch.cuda.CUDAGraph | None = None

    def capture(self, method: PruningMethod, shared: GraphMemory) -> None:
        from torch._inductor.cudagraph_trees import clear_cublas_manager  # slow to import, and only CUDA needs it

        # Captured on zeros and checked on real inputs, so a graph that ignored its inputs would be caught.
        blanks = [torch.zeros(height, width, 3, dtype=torch.uint8) for height, width in self.spec.frame_sizes]
        if self.spec.has_proprio:
            blanks.append(torch.zeros(1, self.model.shape.proprio_values))
        self._graph_prompt = Prompt(*(torch.zeros_like(part) for part in self.prompt))
        self._copied_prompt: Prompt | None = None
        real_prompt = self.prompt
        self.prompt = self._graph_prompt
        with torch.cuda.device(self.model.device):
            self._pinned_inputs = [blank.pin_memory() for blank in blanks]
            self._graph_inputs = [blank.to(self.model.device) for blank in blanks]
            capture_stream, self._side_stream = shared.streams
            self._slots = [shared.slot(name, tensor) for name, tensor in state_tensors(method).items()]
            self.forward(self._graph_inputs, self._scratch_in_slots(method))  # compiling cannot happen during capture
            recorded_method = self._scratch_in_slots(method)
            graph = torch.cuda.CUDAGraph()
            sibling = next(iter(shared.graphs), None)
            with (
                # After a failed capture, torch would leave the capture's stream as the current one.
                torch.cuda.stream(torch.cuda.current_stream()),
                # cuBLAS's scratch memory must be the graphs' own, or clearing it elsewhere would free it under them.
                clear_cublas_manager(),
                torch.cuda.graph(graph, pool=sibling.pool() if sibling else None, stream=capture_stream),
            ):
                self._results = self._record(recorded_method)
        self.prompt = real_prompt
        self._graph = graph
        shared.graphs.add(graph)

    def _scratch_in_slots(self, method: PruningMethod) -> PruningMethod:
        scratch = scratch_copy(method)
        for slot in self._slots:
            slot.lend_to(scratch)
        return scratch

    def _record(self, method: PruningMethod) -> Tensor:
        """Returns the actions and the kept tokens in one tensor, since each copy to the host waits for the GPU."""
        slot_tensors = state_tensors(method)
        actions, answer = self.forward(self._graph_inputs, method, self._run_at_once)
        self._actions_shape = actions.shape
        results = [actions] if answer is None else [actions, answer]
        joined = torch.cat([result.flatten().double() for result in results])

        # All are cloned before any is written, since one attribute may now be another's old tensor.
        replaced = {}
        for name, tensor in state_tensors(method).items():
            if tensor is not slot_tensors[name]:
                replaced[name] = tensor.clone()
        for name, tensor in replaced.items():
            slot_tensors[name].copy_(tensor)
        return joined

    def __call__(self, inputs: Sequence[Array], method: PruningMethod) -> Outputs:
        if self._graph is None:
            return super().__call__(inputs, method)
        for values, pinned, graph_input in zip(inputs, self._pinned_inputs, self._graph_inputs, strict=True):
            np.copyto(pinned.numpy(), values)
            graph_input.copy_(pinned, non_blocking=True)
        if self.prompt is not self._copied_prompt:
            for graph_part, part in zip(self._graph_prompt, self.prompt, strict=True):
                graph_part.copy_(part)
            self._copied_prompt = self.prompt
        for slot in self._slots:
            slot.lend_to(method)
        self._graph.replay()

        results = self._results.cpu()  # this wait also frees the pinned buffers for the next call
        action_count = self._actions_shape.numel()
        actions = results[:action_count].view(self._actions_shape).float()
        answer = None if self.spec.quotas is None else results[action_count:].long()
        return actions, answer

    def drop_graph(self) -> None:
        self._graph = None

    def _run_at_once(self, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """One tower's matrices are too small to fill a GPU."""
        main_stream = torch.cuda.current_stream()
        self._side_stream.wait_stream(main_stream)
        with torch.cuda.stream(self._side_stream):
            second_features = second()
        first_features = first()
        main_stream.wait_stream(self._side_stream)
        return first_features, second_features
