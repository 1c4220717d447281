"""This module checks the machine and the installation, and gives a fix for each problem."""

import os
import platform
import resource
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from stoker.codecs.image import fast_path
from stoker.codecs.image.jpeg import HOW_TO_GET_IT
from stoker.core.errors import SettingsError, printable
from stoker.core.version import VERSION
from stoker.delivery.selftest import pinned_copy_selftest
from stoker.diagnosis import advice
from stoker.diagnosis.wording import count, share, size
from stoker.host import binding, cgroup, cpus, launcher, topology
from stoker.host.system import name_cpus
from stoker.index.cache import cache_folder

_FRAMEWORKS = ("torch", "jax", "paddlepaddle", "paddlepaddle-gpu")
_EXTRAS = (
    *("pyarrow", "zarr", "pylance", "array-record", "deltalake", "msgpack"),
    *("soundfile", "soxr", "av", "tokenizers", "tiktoken"),
    *("obstore", "huggingface_hub", "transformers", "accelerate", "ray", "returnn"),
)
_LITTLE_MEMORY = 2 << 30
_FEW_DESCRIPTORS = 1024


@dataclass(frozen=True)
class Check:
    """A check says what was found about one subject, and how to fix it if need be."""

    name: str
    value: str
    fix: str | None = None
    status: Literal["ok", "warning", "problem"] = "ok"
    """A warning may cost speed, and may be meant. A problem stops Stoker or spoils its results."""


def _warning(name: str, value: str, fix: str | None) -> Check:
    return Check(name, value, fix, "warning" if fix else "ok")


def checks() -> Iterator[Check]:
    """Run each check, and yield its result."""
    system = f"{platform.system()} {platform.machine()}"
    yield Check("stoker", f"{VERSION}, Python {platform.python_version()}, {system}")
    yield _cpus()
    yield _binding()
    yield _quota()
    yield _memory()
    yield _descriptors()
    yield _cache()
    yield _jpeg()
    yield Check("frameworks", _installed(_FRAMEWORKS))
    yield Check("extras", _installed(_EXTRAS))
    yield from _gpus()


def _cpus() -> Check:
    try:
        available, limit = cpus.available(), cgroup.cpuset()
    except SettingsError as error:
        return Check("cpus", str(error), "Correct or unset the variable.", "problem")
    ranks = launcher.local_ranks()[1]
    value = f"{name_cpus(available)}, of {len(limit)}; this rank can keep {cpus.usable()} busy"
    if ranks > 1:
        value += f" ({ranks} ranks on this machine)"
    narrowed = available < limit and ranks == 1
    return _warning(
        "cpus", value, cpus.binding_warning() or (advice.WIDER_LAUNCH if narrowed else None)
    )


def _binding() -> Check:
    variables = binding.variables()
    if not variables:
        return Check("binding", "no variable binds threads to CPUs")
    fix = f"{advice.unbind(variables)} Stoker's own workers are not affected."
    return _warning("binding", advice.assignments(variables), fix)


def _quota() -> Check:
    quota = cgroup.quota()
    if quota is None:
        return Check("quota", "none")
    counts = quota.throttling()
    throttled = share(counts.throttled_periods, counts.periods)
    visible = len(cgroup.cpuset())
    value = f"{quota.cpus:g} of {count(visible, 'CPU')}; throttled in {throttled:.0%} of periods"
    fix = None
    if throttled >= 0.05:
        fix = advice.raise_quota(quota.cpus)
    elif quota.cpus < visible and "OMP_NUM_THREADS" not in os.environ:
        fix = f"Other libraries size their pools for all {visible} CPUs. {advice.THREAD_POOLS}"
    return _warning("quota", value, fix)


def _memory() -> Check:
    limit, physical = cgroup.memory_limit(), cgroup.physical_memory()
    value = size(limit) + (f", a cgroup's limit of {size(physical)}" if limit < physical else "")
    fix = "Raise the limit: it also bounds the page cache, so data is read again in every pass."
    return _warning("memory", value, fix if limit < _LITTLE_MEMORY else None)


def _descriptors() -> Check:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return Check("open files", "no limit")
    fix = "Run `ulimit -n 4096` before starting many workers, or opening many files."
    return _warning("open files", f"at most {limit:,}", fix if limit < _FEW_DESCRIPTORS else None)


def _cache() -> Check:
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        value = f"{printable(folder)} cannot be written: {error.strerror}"
        fix = "Set STOKER_CACHE to a folder that can, or indexes are built again at every start."
        return _warning("index cache", value, fix)
    return Check("index cache", printable(folder))


def _jpeg() -> Check:
    if fast_path():
        return Check("jpeg", "fast path: only the crop is decoded")
    return _warning("jpeg", "no fast path: Pillow decodes whole images", HOW_TO_GET_IT)


def _installed(packages: tuple[str, ...]) -> str:
    found = [
        f"{package} {each.version}"
        for package in packages
        if (each := next(iter(metadata.distributions(name=package)), None))
    ]
    return ", ".join(found) or "none installed"


def _gpus() -> Iterator[Check]:
    present = topology.gpus()
    # WSL and AMD have other device files. The self-test imports torch, which takes seconds.
    if not present and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))):
        yield Check("gpu", "none found")
        return
    if visible := topology.visible(present):
        places = sorted({name_cpus(gpu.near) for gpu in visible if gpu.near})
        near = f", near {' and '.join(places)}" if places else ""
        yield Check("gpu", f"{len(visible)} of {len(present)} visible{near}")
    test = pinned_copy_selftest()
    if test.outcome == "failed":
        yield Check("pinned copies", "the self-test failed", printable(test.detail), "problem")
    elif test.outcome == "staged":
        yield _warning("pinned copies", "right, but not straight from pinned memory", test.detail)
    else:
        yield Check("pinned copies", f"{test.outcome}: {test.detail}")
