"""Capture a training step as a CUDA graph."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

WARMUP_CALLS = 3


class CudaGraphStep[T]:
    """Runs `step` eagerly `WARMUP_CALLS` times, then captures and replays it. The next call overwrites a result."""

    def __init__(self, step: Callable[..., T], device: torch.device) -> None:
        self.step, self.device, self.call_count = step, device, 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> T:
        self.call_count += 1
        with torch.cuda.device(self.device):
            if self.call_count <= WARMUP_CALLS:
                return self._run_on_side_stream(inputs)
            if self.call_count == WARMUP_CALLS + 1:
                self.static_inputs = [tensor.clone() for tensor in inputs]
                gc.collect()  # destroying an earlier run's graph during the capture would invalidate it
                with torch.cuda.graph(self.graph):
                    self.static_output = self.step(*self.static_inputs)
            for static_input, tensor in zip(self.static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            self.graph.replay()
        return self.static_output

    def _run_on_side_stream(self, inputs: tuple[Tensor, ...]) -> T:
        side_stream = torch.cuda.Stream()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            output = self.step(*inputs)
        torch.cuda.current_stream().wait_stream(side_stream)
        return output
