"""Put results into the manual and the README: `python -m benchmarks.publish RESULTS.json`."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.environments import ROOT
from benchmarks.figures import TIMES, number, span

Result = dict[str, Any]

PAGE, README, CHART = "docs/benchmarks.md", "README.md", "docs/images/benchmarks.png"
TABLE = re.compile(r"(<!-- results of ([\w ]+) -->\n)(?:\|.*\n)*")


class Job(NamedTuple):
    """A line of the README. Of the results with these titles, it shows the least favourable."""

    label: str
    unit: str
    titles: list[str]
    note: str = ""


JOBS = [
    Job(
        "join 4M sentence pairs by key, to the first batch",
        "s",
        ["pairs, first batch at 4M, against the NumPy script"],
        "; RETURNN takes from 135 to 316 s",
    ),
    Job("padded batches of those pairs", "pairs/s", ["pairs, rate at 4M"]),
    Job(
        "windows of 2,049 tokens",
        "windows/s",
        ["tokens, against a NumPy script"],
        "; runs vary from 5 to 10 times",
    ),
    Job("tokenising text to disk", "documents/s", ["prose, against the script"]),
    Job("JPEG photos, cropped and flipped", "images/s", ["photos"]),
    Job("the same with RandAugment and MixUp", "images/s", ["recipe", "recipe, against DALI"]),
    Job("DINO's ten views of a photo", "photos/s", ["views"]),
    Job("detection, with boxes", "images/s", ["detection, boxes"]),
    Job("segmentation, from PNG", "images/s", ["scenes, from PNG"]),
    Job("patches of volumes", "patches/s", ["volumes, one file", "volumes, a file a volume"]),
    Job("speech from FLAC, to log-mel", "utterances/s", ["talks", "talks, against Lhotse"]),
    Job("clips of H.264 videos", "clips/s", ["videos", "videos, against TorchCodec"]),
    Job("Parquet, shuffled by blocks", "rows/s", ["parquet, decoded in every pass"]),
    Job("TFRecord", "rows/s", ["TFRecord, plain", "TFRecord, gzip"]),
    Job("small rows of arrays", "rows/s", ["digits"]),
    Job("600 kB rows from a Python function", "rows/s", ["bulk"]),
]
SCRIPTS = {name: f"a script on {name}" for name in ("NumPy", "OpenCV", "pyarrow", "tokenizers")}


def _peer(result: Result) -> str:
    return SCRIPTS.get(result["peer"], result["peer"])


def _peer_wins(result: Result) -> bool:
    return bool(result.get("peer")) and result["value"] < 1


def _value(result: Result) -> str:
    return f"**{number(result['value'])}{result['unit']}**{span(result['spread'])}"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (head, *rows)]
    return "".join([lines[0], "|---" * len(head) + "|\n", *lines[1:]])


def _results(results: Iterable[Result]) -> str:
    rows = (
        [
            result["title"],
            _value(result) + ", **the peer wins**" * _peer_wins(result),
            result["target"] + ", **missed**" * (result["met"] is False),
            result["details"],
        ]
        for result in results
    )
    return _table(["Measure", "Result", "Target", "Measured"], rows)


def _wins(results: Iterable[Result]) -> str:
    wins = sorted(filter(_peer_wins, results), key=lambda result: result["value"])
    rows = ([result["title"], _value(result), result["details"]] for result in wins)
    return _table(["Measure", "Result", "Measured"], rows)


def _gaps(records: dict[str, Any]) -> str:
    rows = (
        [f"`{name}`" + ", in part" * bool(record["results"]), reason.partition(": see ")[0]]
        for name, record in records.items()
        for reason in record["skipped"]
    )
    return _table(["Workload", "Why"], rows)


def _brief(jobs: list[tuple[Job, Result]]) -> str:
    def against(job: Job, result: Result) -> str:
        lost = ", **which wins**" * _peer_wins(result)
        return f"{_value(result)} as fast as {_peer(result)}{lost}{job.note}"

    rows = ([job.label, f"{number(r['ours'])} {job.unit}", against(job, r)] for job, r in jobs)
    return _table(["Job", "Stoker", "Against the fastest peer"], rows)


def _draw(jobs: list[tuple[Job, Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 0.34 * len(jobs) + 0.9), dpi=110, layout="constrained")
    axes = figure.subplots()
    ends = [result["spread"] or [result["value"]] * 2 for _, result in jobs]
    for place, ((_, result), (low, high)) in enumerate(zip(jobs, ends, strict=True)):
        ratio = result["value"]
        axes.barh(place, ratio - 1, 0.6, 1, color="#777777" if ratio < 1 else "#c8501e")
        axes.hlines(place, low, high, color="black", linewidth=1)
        text = f"{number(ratio)}{TIMES} {_peer(result)}"
        axes.annotate(text, (max(1, high), place), (5, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer; lines span the turns")
    axes.set_xticks([0.25, 0.5, 1, 2, 4, 8, 16, 32])
    axes.set_xlim(0.9 * min(1, *map(min, ends)), 8 * max(map(max, ends)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set_yticks(range(len(jobs)), [job.label for job, _ in jobs])
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path)


def _replace(path: Path, name: str, table: str) -> None:
    """Put the table under the comment of that name, in place of the one that is there."""
    marked = re.compile(rf"(<!-- {name} -->\n)(?:\|.*\n)*")
    text, count = marked.subn(lambda match: match[1] + table, path.read_text())
    if not count:
        raise SystemExit(f"{path} lacks the line <!-- {name} -->.")
    path.write_text(text)


def publish(records: dict[str, Any], root: Path = ROOT) -> None:
    """Rewrite each table whose workloads have all run. The summaries need every workload."""
    ran = {name: record["results"] for name, record in records.items() if not record["error"]}
    page = root / PAGE

    def filled(match: re.Match[str]) -> str:
        names = match[2].split()
        if not ran.keys() >= set(names) or not any(map(ran.get, names)):
            return match[0]
        return match[1] + _results(result for name in names for result in ran[name])

    page.write_text(text := TABLE.sub(filled, page.read_text()))
    listed = {name for _, names in TABLE.findall(text) for name in names.split()}
    if lacking := sorted(listed - ran.keys()):
        print(f"The summaries and the chart stay as they are, for want of {', '.join(lacking)}.")
        return
    results = [result for results in ran.values() for result in results]
    jobs = []
    for job in JOBS:
        if own := [result for result in results if result["title"] in job.titles]:
            jobs.append((job, min(own, key=lambda result: result["value"])))
        else:
            print(f"There is no result for the README's line on {job.label}.")
    _replace(page, "where a peer wins", _wins(results))
    _replace(page, "not measured", _gaps(records))
    _replace(root / README, "results in brief", _brief(jobs))
    _draw(jobs, root / CHART)


if __name__ == "__main__":
    publish(json.loads(Path(sys.argv[1]).read_text()))
