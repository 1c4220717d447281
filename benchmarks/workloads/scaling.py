"""A CPU-bound Python transform on two workers against one, also where OpenMP binds the trainer."""

from collections.abc import Iterator
from typing import Any

from benchmarks.contenders import Run
from benchmarks.harness import Bench
from benchmarks.measure import endless


def _spin(row: dict[str, Any]) -> dict[str, int]:
    return {"total": sum(number * number for number in range(10_000))}


def with_stoker(options: dict[str, Any] | None = None, torch_first: bool = False) -> Iterator[int]:
    if torch_first:
        import torch  # noqa: F401 - loading its OpenMP is what binds the process
    import stoker

    batches = stoker.Batches(stoker.Dataset({"n": range(20_000)}).map(_spin), 32)
    return endless(stoker.Loader(batches, **options or {}), lambda batch: len(batch["total"]))


def run(bench: Bench) -> None:
    for title, bound in [("two workers", False), ("two workers, under OMP_PROC_BIND=true", True)]:
        env = {"OMP_PROC_BIND": "true"} if bound else {}
        found = bench.alternate(
            one=Run(with_stoker, {"num_workers": 1}, bound, env=env, stays=True),
            two=Run(with_stoker, {"num_workers": 2}, bound, env=env, stays=True),
        )
        bench.report_rates(f"scaling, {title}", found, "two", "one", at_least=1.8)
