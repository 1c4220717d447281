"""`num_workers="auto"` and `prefetch="auto"` against the best of several fixed settings."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.contenders import WARM_UP, Run
from benchmarks.harness import Bench
from benchmarks.measure import CORES, endless
from benchmarks.page_cache import warm
from benchmarks.workloads import bulk, digits, pairs, photos, scaling

SETTLING = 2.0


def with_pairs(folder: str, options: dict[str, Any]) -> Iterator[int]:
    return endless(pairs.stoker_loader(folder, options), lambda batch: len(batch["source"]))


def _fetch(row: dict[str, Any]) -> dict[str, Any]:
    time.sleep(0.002)
    return row


def with_waiting(options: dict[str, Any]) -> Iterator[int]:
    """Rows that each wait 2 ms, as they would for a server."""
    import stoker

    batches = stoker.Batches(stoker.Dataset({"n": range(100_000)}).map(_fetch), 8)
    loader = stoker.Loader(batches, executor="threads", **options)
    return endless(loader, lambda batch: len(batch["n"]))


def short_job(options: dict[str, Any], torch_first: bool) -> dict[str, float]:
    """Return the rate of one pass that tokenises a million tokens, with start and close."""
    if torch_first:
        import torch
    from stoker import Batches, Dataset, Loader

    words = [f"word{number}" for number in range(5000)]
    vocabulary = {word: number for number, word in enumerate(words)}
    picks = np.random.default_rng(0).integers(len(words), size=(10_000, 100))
    texts = Dataset({"text": [" ".join(words[number] for number in row) for row in picks]})

    def tokenise(row: dict[str, Any]) -> dict[str, Any]:
        tokens = np.array([vocabulary[word] for word in row["text"].split()])
        return {"tokens": torch.from_numpy(tokens) if torch_first else tokens}

    start = time.perf_counter()
    with Loader(Batches(texts.map(tokenise), 64), **options) as loader:
        rows = sum(len(batch["tokens"]) for batch in loader)
    return {"rate": 100 * rows / (time.perf_counter() - start)}


def _compare(
    bench: Bench,
    title: str,
    counts: set[int],
    function: Callable[..., Any],
    *arguments: Any,
    warm_up: float = WARM_UP,
) -> None:
    fixed = {
        f"{count} worker{'s' * (count != 1)}": {"num_workers": count} for count in sorted(counts)
    }
    fixed[f"{CORES} workers, 32 ahead"] = {"num_workers": CORES, "prefetch": 32}
    found = bench.alternate(
        auto=Run(function, *arguments, {}, warm_up=max(SETTLING, warm_up), stays=True),
        fixed={
            form: Run(function, *arguments, own, warm_up=warm_up, stays=True)
            for form, own in fixed.items()
        },
    )
    bench.report_rates(f"auto, {title}", found, "auto", "fixed", at_least=0.9)


def run(bench: Bench) -> None:
    usual = {0, 1, CORES, 2 * CORES}
    pictures = bench.data("photos", data.photos)
    warm(pictures)
    _compare(bench, "digits", usual, digits.with_stoker, bench.data("digits", data.digits))
    _compare(bench, "pairs", usual, with_pairs, pairs.corpus(bench, 4_000_000))
    _compare(bench, "photos", usual, photos.with_stoker, pictures)
    _compare(bench, "bulk", usual, bulk.with_stoker, warm_up=bulk.WARM_UP)
    _compare(bench, "a CPU-bound transform", usual, scaling.with_stoker)
    _compare(bench, "rows that wait", {8, 32}, with_waiting)
    for title, torch_first in [("a short job", False), ("a short job that uses torch", True)]:
        runs = {"auto": {}, "0 workers": {"num_workers": 0}}
        found = bench.compare(**{k: Run(short_job, v, torch_first) for k, v in runs.items()})
        bench.report_rates(f"auto, {title}", found, *runs, at_least=0.8)
