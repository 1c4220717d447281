"""The harness of the benchmarks, on contenders whose figures are known."""

import itertools
import json
import shutil

import pytest

from benchmarks import publish
from benchmarks.__main__ import record_of
from benchmarks.contenders import Peer, Run
from benchmarks.environments import ROOT, Skipped
from benchmarks.figures import Figure, spread
from benchmarks.harness import Bench


def claims(kind, rate):
    return kind(json.loads, json.dumps({"rate": rate}))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, tmp_path, repeat=2, seconds=0.01)


def test_a_quotient_has_the_range_of_its_turns():
    ratio = Figure([2, 9, 4]) / Figure([1, 3, 2])
    assert (ratio, spread(ratio)) == (2, (2, 3))
    assert spread(Figure([100, 110, 105])) is None


def test_a_quotient_of_many_turns_is_not_moved_by_a_machine_that_changes_its_speed():
    one, two = [10] * 5 + [20] * 4, [20] * 4 + [40] * 5
    assert Figure(two) / Figure(one) == 2


def test_the_fastest_form_counts_and_a_slow_one_drops_out(bench):
    forms = {"slow": claims(Peer, 1), "fast": claims(Peer, 8)}
    found = bench.compare(Stoker=claims(Run, 4), other=forms)
    bench.report_rates("job", found, "Stoker", "other", "absent")
    (result,) = bench.results
    assert (result["value"], result["peer"]) == (0.5, "other")
    assert result["details"] == "Stoker 4/s; other (fast) 8/s"
    assert bench.turns[0]["other"] == {"slow": [{"rate": 1}], "fast": [{"rate": 8}] * 2}


def test_short_turns_go_on_with_the_fastest_form_alone(bench):
    found = bench.alternate(turns=1, other={"near": claims(Run, 7), "fast": claims(Run, 8)})
    assert (found["other"].form, found["other"]["rate"].turns) == ("fast", [8, 8])
    assert [list(each["other"]) for each in bench.turns] == [["near", "fast"], ["fast"]]


def test_a_peer_takes_all_turns_in_one_process(bench):
    found = bench.compare(peer=Peer(itertools.repeat, 1, warm_up=0))
    assert len(found["peer"]["rate"].turns) == 2
    assert len(found["peer"]["first_batch_s"].turns) == 1


def test_what_fails_or_is_skipped_is_recorded(bench):
    def workload(bench):
        with bench.optional():
            raise Skipped("no GPU")
        bench.measure(Run(json.loads))

    record = record_of(workload, bench)
    assert record["skipped"] == ["no GPU"]
    assert "missing 1 required positional argument" in record["error"]


def test_publishing_marks_and_gathers_the_wins_of_peers(bench, tmp_path):
    (tmp_path / publish.CHART).parent.mkdir(parents=True)
    shutil.copy(ROOT / publish.PAGE, page := tmp_path / publish.PAGE)
    (tmp_path / publish.README).write_text("<!-- results in brief -->\n| old |\n")
    names = " ".join(names for _, names in publish.TABLE.findall(page.read_text())).split()
    workloads = {path.stem for path in ROOT.glob("benchmarks/workloads/[a-z]*.py")}
    assert set(names) == workloads - {"gpu"}

    bench.report("digits", Figure([0.4, 0.5, 0.6]), "slow", ours=2e6, peer="DataLoader")
    records = {name: {"results": [], "skipped": [], "error": None} for name in workloads}
    records["digits"]["results"], records["gpu"]["skipped"] = bench.results, ["no GPU"]
    publish.publish(records, tmp_path)
    value = f"**0.5{publish.TIMES}** (0.4 to 0.6)"
    assert f"| digits | {value}, **the peer wins** |" in page.read_text()
    assert f"| digits | {value} | slow |" in page.read_text()
    assert "| `gpu` | no GPU |" in page.read_text()
    line = f"| 2M rows/s | {value} as fast as DataLoader, **which wins** |"
    assert line in (tmp_path / publish.README).read_text()
