"""This module sets up a worker process: one thread for each library, and a heap that stays."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_POOL_SIZES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)
_BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def limit_thread_variables(environment: MutableMapping[str, str]) -> None:
    """Make libraries that load later start no pool and bind no thread."""
    environment.update(dict.fromkeys(_POOL_SIZES, "1"))
    for name in _BINDINGS:
        environment.pop(name, None)


def keep_freed_memory() -> None:
    """Stop glibc from returning a batch's temporaries to the kernel and faulting them in again."""
    chosen = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform == "linux" and not chosen and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


@functools.cache  # once is enough for a process and its forks
def keep_some_freed_memory() -> None:
    """Make glibc keep small batches' memory in the user's process, without changing a setting.

    After a large block is freed, glibc keeps up to twice its size, unless it was told otherwise.
    Most programs get there by chance. The block is never touched, so it takes no memory.
    """
    np.empty(16 << 20, np.uint8)


def limit_thread_pools() -> None:
    """Limit the libraries that are loaded already, and those to come."""
    import threadpoolctl

    limit_thread_variables(os.environ)
    threadpoolctl.threadpool_limits(1)
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        set_threads(1)


def torch_has_defaults() -> bool:
    """Tell whether torch, if loaded, computes here as in a fresh worker: in float32, on the CPU."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "empty"):
        return True
    probe = torch.empty(0, 0)
    return bool(probe.is_cpu and (probe @ probe).dtype == torch.float32)  # autocast shows in `@`


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit the loaded libraries as in a worker, for a while, so that their sums round alike."""
    import threadpoolctl  # before the modules are counted

    with ExitStack() as undo:
        torch: Any = sys.modules.get("torch")
        if (threads := getattr(torch, "get_num_threads", int)()) > 1:
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        pools = _thread_pools(threadpoolctl.ThreadpoolController, len(sys.modules))
        undo.enter_context(pools.limit(limits=1))
        yield


@functools.lru_cache(maxsize=1)
def _thread_pools(find: Callable[[], Any], modules: int) -> Any:
    """Find the loaded libraries' pools. That is slow, so it is done again only after imports."""
    return find()
