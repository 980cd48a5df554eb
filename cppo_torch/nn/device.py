"""The device, the precision, the thread count and `torch.compile`."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.errors import InputError
from cppo_torch.nn.cuda_graphs import CudaGraphStep

CPU_BFLOAT16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")  # the last is Arm's
HEAP_BLOCK_BYTES = 30 * 2**20  # glibc adapts its thresholds to freed blocks of up to 32 MiB
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceContext:
    device: torch.device
    dtype: torch.dtype
    compiled: bool = False
    threads: int = 1

    @classmethod
    def from_config(cls, settings: TrainConfig | OfflineEvaluationConfig) -> DeviceContext:
        device = resolve_device(settings.device)
        use_bfloat16 = has_bfloat16(device) if settings.precision == "auto" else settings.precision == "bfloat16"
        compiled = settings.compile and shutil.which(os.environ.get("CXX", "g++")) is not None
        if settings.compile and not compiled:
            logger.warning("compile=true needs a C++ compiler and none was found; running in eager mode")
        return cls(device, torch.bfloat16 if use_bfloat16 else torch.float32, compiled, settings.threads)

    @property
    def uses_worker_thread(self) -> bool:
        """A GPU runs asynchronously anyway, and compilation changes the global RNG state while it runs."""
        return self.device.type == "cpu" and not self.compiled

    def describe_device(self) -> str:
        name = f" ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else ""
        return f"{self.device}{name} in {str(self.dtype).removeprefix('torch.')}"

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Configure torch for a run. On exit, restore the thread count, the default dtype and the RNG state."""
        previous_threads, previous_dtype = torch.get_num_threads(), torch.get_default_dtype()
        torch.set_num_threads(self.threads)
        torch.set_default_dtype(torch.float32)
        torch.empty(HEAP_BLOCK_BYTES, dtype=torch.uint8)  # once it is freed, smaller temporaries cause no page faults
        if self.compiled:
            torch.compiler.reset()  # several runs in one process would reach the recompilation limit
        try:
            with self.fork_rng(), torch.enable_grad():
                yield
        finally:
            torch.set_num_threads(previous_threads)
            torch.set_default_dtype(previous_dtype)

    def fork_rng(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def get_rng_state(self) -> dict[str, Tensor]:
        cuda_state = {"random.cuda": torch.cuda.get_rng_state(self.device)} if self.device.type == "cuda" else {}
        return {"random.cpu": torch.get_rng_state(), **cuda_state}

    def set_rng_state(self, state: Mapping[str, Tensor]) -> None:
        torch.set_rng_state(state["random.cpu"])
        if self.device.type == "cuda" and "random.cuda" in state:  # a checkpoint from the CPU has none
            torch.cuda.set_rng_state(state["random.cuda"], self.device)

    def compile_function[F: Callable[..., Any]](self, function: F) -> F:
        """Compile a pure function of tensors and its backward pass, if `compiled` is set."""
        return torch.compile(function, dynamic=False) if self.compiled else function  # type: ignore[return-value]

    def capture_graph[T](self, step: Callable[..., T]) -> Callable[..., T]:
        """On CUDA, replay `step` as one graph. It must update state in place, and never synchronize with the host."""
        return CudaGraphStep(step, self.device) if self.device.type == "cuda" else step


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in available:
        raise InputError(f"device={name!r} is not available; choose from auto, {', '.join(available)}")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return any(map(torch.cpu.get_capabilities().get, CPU_BFLOAT16_FEATURES))
