"""Where training runs: the device, its fastest numeric precision, and the ranks of a `torchrun` job."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from kdedge.errors import KdedgeError
from kdedge.models.network import has_depthwise


def leads() -> bool:
    """Whether this process is the only one, or the first rank of a `torchrun` job."""
    return os.getenv("RANK", "0") == "0"


class Device:
    def __init__(self, choice: str = "auto", amp: str = "auto", alone: bool = False) -> None:
        """`alone` is for work that one rank does without the others."""
        if choice == "cuda" and not torch.cuda.is_available():
            raise KdedgeError("--device cuda was asked for, and PyTorch sees no GPU. Check the driver with nvidia-smi.")
        self.cuda, self._amp = choice != "cpu" and torch.cuda.is_available(), amp
        self.rank, self.ranks = (0, 1) if alone else (int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1)))
        self.torch = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if self.cuda else torch.device("cpu")
        if self.cuda:
            torch.cuda.set_device(self.torch)
            torch.backends.cudnn.allow_tf32 = False  # scores in float32 must be those of the exported graph
        _keep_freed_memory()

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes and speaks."""
        return self.rank == 0

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.torch) if self.cuda else f"the CPU, {torch.get_num_threads()} threads"
        return name + (f", {self.ranks} ranks" if self.ranks > 1 else "")

    def dtype(self, network: nn.Module) -> torch.dtype:
        """Chosen from the hardware's features and not by a timing, so that a run can be repeated exactly.

        On a CPU, bfloat16 doubles a ResNet's speed where it is native and is ten times slower where it is not.
        Depthwise convolutions train slower in it on either. It is also too coarse for them: it moves MobileNetV3's
        features by 9% where float16 moves them by under 1%, so on a GPU they take float16.
        """
        if self._amp == "off":
            return torch.float32
        if self.cuda:
            native = torch.cuda.get_device_capability(self.torch)[0] >= 8
            return torch.bfloat16 if native and not has_depthwise(network) else torch.float16
        faster = torch.cpu._is_avx512_bf16_supported() and not has_depthwise(network)
        return torch.bfloat16 if faster or self._amp == "on" else torch.float32

    def autocast(self, dtype: torch.dtype) -> torch.autocast:
        mixed = dtype != torch.float32
        return torch.autocast(self.torch.type, dtype if mixed else None, enabled=mixed)

    def place(self, module: Any) -> Any:
        return module.to(self.torch, memory_format=torch.channels_last)

    def put(self, array: np.ndarray) -> Tensor:
        """Copy to the device. Through pinned memory, the host does not wait for the GPU's queue."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return tensor.pin_memory().to(self.torch, non_blocking=True) if self.cuda else tensor

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Join the other ranks, if there are any. They may wait hours while the first one decodes."""
        if self.ranks == 1 or dist.is_initialized():
            yield
            return
        dist.init_process_group("nccl" if self.cuda else "gloo", timeout=timedelta(hours=12))
        yield
        dist.destroy_process_group()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [value] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(values, value)
        return values

    def agree(self, value: Any = None) -> Any:
        """Wait for all ranks, and take the first one's value."""
        return self.gather(value)[0]

    def average(self, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.ranks > 1 else ():
            dist.all_reduce(tensor)
            tensor /= self.ranks


def _keep_freed_memory() -> None:
    """glibc gives each large tensor fresh pages from the kernel, which costs a CPU run a third of its time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
