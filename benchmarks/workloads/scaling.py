"""A CPU-bound Python transform on two workers against one, also where OpenMP binds the trainer."""

import itertools
import multiprocessing
from collections.abc import Iterator
from typing import Any

from benchmarks.contenders import Run
from benchmarks.harness import Bench
from benchmarks.measure import endless

_BOUND = {"OMP_PROC_BIND": "true"}


def _spin(row: dict[str, Any]) -> dict[str, int]:
    return {"total": sum(number * number for number in range(10_000))}


def with_stoker(options: dict[str, Any] | None = None, torch_first: bool = False) -> Iterator[int]:
    if torch_first:
        import torch  # noqa: F401 - loading its OpenMP is what binds the process
    import stoker

    batches = stoker.Batches(stoker.Dataset({"n": range(20_000)}).map(_spin), 32)
    return endless(stoker.Loader(batches, **options or {}), lambda batch: len(batch["total"]))


def _spin_rows(count: int) -> int:
    for _ in range(count):
        _spin({})
    return count


def with_bare_pool(processes: int) -> Iterator[int]:
    """The same work without any loader, which shows what the machine's second core is worth."""
    with multiprocessing.Pool(processes) as pool:
        while True:
            yield from pool.imap_unordered(_spin_rows, itertools.repeat(32, 1000))


def run(bench: Bench) -> None:
    one, two = {"num_workers": 1}, {"num_workers": 2}
    runs = {  # those that are compared take neighbouring turns
        "one": Run(with_stoker, one, stays=True),
        "two": Run(with_stoker, two, stays=True),
        "two bare": Run(with_bare_pool, 2, stays=True),
        "one bare": Run(with_bare_pool, 1, stays=True),
        "one bound": Run(with_stoker, one, True, env=_BOUND, stays=True),
        "two bound": Run(with_stoker, two, True, env=_BOUND, stays=True),
    }
    found = bench.alternate(**runs)
    bench.report_rates("scaling, two workers", found, "two", "one", at_least=1.8)
    title = "scaling, two workers, under OMP_PROC_BIND=true"
    bench.report_rates(title, found, "two bound", "one bound", at_least=1.8)
    bench.report_rates("scaling, two bare processes", found, "two bare", "one bare")
    bench.report_rates("scaling, two workers against two bare processes", found, "two", "two bare")
