"""`stoker.torch.DataLoader` against torch's, with the same datasets and arguments."""

import importlib
from collections.abc import Iterator
from typing import Any

from benchmarks import data
from benchmarks.contenders import WARM_UP, Peer, Run
from benchmarks.harness import Bench
from benchmarks.measure import CORES, endless
from benchmarks.page_cache import warm
from benchmarks.workloads import bulk, photos


def _kind(ours: bool) -> Any:
    return importlib.import_module("stoker.torch" if ours else "torch.utils.data").DataLoader


def _epochs(rows: Any, batch_size: int, ours: bool) -> Iterator[int]:
    loader = _kind(ours)(rows, batch_size, True, num_workers=CORES, persistent_workers=True)
    return endless(loader, lambda batch: len(batch[0]))


def of_bulk(ours: bool) -> Iterator[int]:
    return _epochs(bulk.ROWS, bulk.BATCH, ours)


def of_photos(folder: str, ours: bool) -> Iterator[int]:
    return _epochs(photos.cropped_rows(folder, tensors=False), photos.BATCH, ours)


def short_epochs(ours: bool) -> Iterator[int]:
    """Epochs of 16 small batches, each with new workers from a fork server."""
    import multiprocessing

    import torch

    # torch at its best: Python 3.14 preloads what the script imports, and 3.11 must be told.
    multiprocessing.set_forkserver_preload(["torch", "numpy.random"])
    rows = torch.utils.data.TensorDataset(torch.ones(256, 8))
    loader = _kind(ours)(rows, 16, num_workers=CORES, multiprocessing_context="forkserver")
    while True:
        yield len(list(loader)) // len(loader)


def run(bench: Bench) -> None:
    warm(folder := bench.data("photos", data.photos))
    for title, call, warm_up, target in (
        ("bulk", [of_bulk], bulk.WARM_UP, 3),
        ("photos", [of_photos, folder], WARM_UP, 1),
        ("forkserver epochs", [short_epochs], WARM_UP, 1),
    ):
        found = bench.alternate(
            Stoker=Run(*call, True, stays=True, warm_up=warm_up),
            DataLoader=Peer(*call, False, warm_up=warm_up),
        )
        bench.report_rates(f"drop-in, {title}", found, "Stoker", "DataLoader", at_least=target)
