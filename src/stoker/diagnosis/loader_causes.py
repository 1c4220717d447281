"""These rules find causes in the pipeline and its settings. Each gives a finding or None."""

from stoker.core.counters import ASSEMBLE, DECODE, FUNCTION, READ, TRANSFORM
from stoker.core.errors import printable
from stoker.diagnosis.findings import Finding
from stoker.diagnosis.load import LoadModel, stage_name
from stoker.diagnosis.wording import count, duration

_FIXES = {
    FUNCTION: (
        "Make it cheaper, run it once with stoker.cache if it is not random, or replace it with a "
        "stoker.image transform or with Batches.map on whole batches."
    ),
    DECODE: (
        "Decode once with stoker.cache, or store the data smaller, and sound at the rate that you "
        "train on. Put stoker.image crops before Python functions, so that only the crop of a JPEG "
        "is decoded; stoker doctor shows whether that fast path is there."
    ),
    TRANSFORM: (
        "Run those that are not random, such as Tokenize, LogMel or Resize, once with "
        "stoker.cache. Crop or resize first, so that the others have less to work on."
    ),
    READ: (
        'Read only the fields you need, with select. For compressed data pass shuffle="blocks", '
        "or store it uncompressed with stoker.cache."
    ),
    ASSEMBLE: "Select only the fields you use, and widen their dtypes on the device.",
}


def slow_stage(load: LoadModel) -> Finding:
    """Name the stage that takes most of the workers' time."""
    stage, totals = load.top_stage, load.totals
    kind = "function" if stage.startswith(FUNCTION) else stage
    seconds, part = totals.stages.get(stage, 0.0), load.stage_share(stage)
    fix = _FIXES.get(stage, _FIXES[FUNCTION])
    if load.local and load.workers_possible < load.workers_needed and totals.waiting < 0.95:
        fix += (
            f" As it is, keeping up would take about {load.workers_needed} workers, and the rank "
            f"has {count(load.setup.usable, 'CPU')}."
        )
    return Finding(
        kind,
        f"Loading is the limit, and its largest cost is {stage_name(stage)}.",
        f"The loop waited for data {totals.waiting:.0%} of the time. This stage takes {part:.0%} "
        f"of the work: {duration(seconds / max(1, totals.rows))} a row, {load.per_batch(seconds)} "
        f"a batch, against a step of {load.per_batch(load.step)}.",
        fix,
        load.gain_without(part),
    )


def too_few_workers(load: LoadModel) -> Finding | None:
    """Find that more workers would shorten the wait, and that the CPUs can carry them."""
    setup = load.setup
    wanted = load.workers_needed
    if load.local:
        wanted = min(wanted, load.workers_possible)
    elif load.totals.waiting > 0.9:  # with no step to keep up with, no number is enough
        wanted = 2 * load.parallelism
    # Threads cost nothing to try, so "auto" has tried more of them, and they did not help.
    if wanted <= setup.workers or (setup.auto_workers and setup.executor == "threads"):
        return None
    fix = f"Pass num_workers={wanted}"
    if setup.auto_workers and not setup.workers:
        fix += ' to start them at once: "auto" starts none for a short job, or one it cannot pickle'
    elif setup.auto_workers:
        fix += ', if memory allows: "auto" is still adding workers, or has reached its bound'
    elif wanted <= setup.usable:
        fix += ' or "auto"'
    workers = count(setup.workers, "worker") if setup.workers else "no workers"
    cpus = f"; the rank has {count(setup.usable, 'CPU')}" if load.local else ""
    return Finding(
        "too_few_workers",
        f"There are too few workers: {setup.workers}, where {wanted} would help.",
        f"With {workers}, the loop waited for data {load.totals.waiting:.0%} of the time. A batch "
        f"takes {load.per_batch(load.totals.busy)} to build, {load.stage_share(load.top_stage):.0%}"
        f" of it in {stage_name(load.top_stage)}, and a step {load.per_batch(load.step)}{cpus}.",
        fix + ".",
        load.gain(wanted / load.parallelism, overlapped=True),
    )


def idle_workers(load: LoadModel) -> Finding | None:
    """Find that the loop waits although the workers often have nothing to do."""
    setup = load.setup
    # An automatic count has changed over the run, so only one worker is known to have been there.
    present = 1 if setup.auto_workers else setup.workers
    if not setup.workers or load.busy_workers >= 0.4 * present:
        return None
    return Finding(
        "idle_workers",
        "The loop waits although the workers are often idle.",
        f"The loop waited for data {load.totals.waiting:.0%} of the time, while on average "
        f"{load.busy_workers:.1f} of {count(setup.workers, 'worker')} had work; a batch takes "
        f"{load.per_batch(load.totals.busy)} to build, and prefetch is {setup.prefetch}.",
        "Raise prefetch, which evens out slow batches and the starts of passes. If batches are "
        "tiny, make them larger.",
        load.gain(load.parallelism / max(load.busy_workers, 0.01)),
    )


def delivery(load: LoadModel) -> Finding | None:
    """Find that handing batches to the framework or the device is slow."""
    totals, setup = load.totals, load.setup
    part = totals.delivering / totals.steady
    if part < 0.05 or totals.delivering < 0.25 * totals.waited:
        return None
    evidence = f"Delivery took {load.per_batch(totals.delivering)} a batch, {part:.0%} of the time."
    gain = 1 / max(1 - part, 0.02)
    if setup.device and not setup.pinned:
        return Finding(
            "unpinned",
            f"Batches are copied to {printable(setup.device)} from unpinned memory, so the loop "
            "waits for each copy.",
            evidence,
            "Leave pin_memory at its default and collate unset. stoker doctor tests pinning.",
            gain,
        )
    return Finding(
        "deliver",
        "Handing batches to the framework or the device is slow.",
        evidence,
        "Use fewer and larger batches with fewer fields, in narrow dtypes such as uint8.",
        gain,
    )


def padding(load: LoadModel) -> Finding | None:
    """Find that much of each batch is padding."""
    totals = load.totals
    if totals.padding < 0.3:
        return None
    return Finding(
        "padding",
        f"Batches are {totals.padding:.0%} padding, which the model computes on for nothing.",
        f"Variable-length fields held {totals.real_elements:,} real elements in "
        f"{totals.padded_elements:,}.",
        'Put rows of like length together with Batches(sort="bucket") or a larger sort_window, '
        "or pack them with pack=.",
        0.95 / max(1 - totals.padding, 0.01),
    )
