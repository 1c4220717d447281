import json
import re
from collections import defaultdict
from contextlib import suppress
from importlib import metadata

import pytest
from click.testing import CliRunner
from packaging.requirements import Requirement

from stoker.cli.doctor import command
from stoker.delivery.selftest import SelfTest
from stoker.diagnosis import doctor
from tests.host.machines import Machine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "pinned_copy_selftest", lambda: SelfTest("passed", "Intact."))
    return Machine(tmp_path, monkeypatch)


def checks(*options, status=0):
    result = CliRunner().invoke(command, ["--json", *options])
    assert result.exit_code == status, result.output
    found = json.loads(result.stdout)["checks"]
    assert all((check["status"] == "ok") == (check["fix"] is None) for check in found)
    return {check["name"]: check for check in found}


def test_this_machine(cache_folder):
    result = CliRunner().invoke(command)
    assert result.exit_code == 0, result.output
    for words in ("cpus", "binding", "quota", "memory", "jpeg", "frameworks", str(cache_folder)):
        assert words in result.stdout


def test_a_library_of_every_extra_is_listed_with_its_version():
    found = checks()
    listed = f"{found['frameworks']['value']}, {found['extras']['value']}".split(", ")
    installed = defaultdict(set)
    for requirement in map(Requirement, metadata.requires("stoker")):
        extra = re.search(r'extra == "(\w+)"', str(requirement.marker))
        if extra and requirement.name != "stoker":
            with suppress(metadata.PackageNotFoundError):
                version = metadata.version(requirement.name)
                installed[extra[1]].add(f"{requirement.name} {version}")
    assert "video" in installed
    assert not [extra for extra, own in installed.items() if own.isdisjoint(listed)]


def test_a_machine_without_limits(machine):
    found = checks()
    assert found["cpus"]["value"] == "CPUs 0-63, of 64; this rank can keep 64 busy"
    assert {found[name]["status"] for name in ("cpus", "binding", "quota")} == {"ok"}


def test_each_limit_has_its_fix(machine, tmp_path):
    machine.start_on("0-3")
    machine.set(OMP_PROC_BIND="true\x1b", STOKER_CACHE=tmp_path / "proc/self/cgroup/cache")
    machine.write("/sys/fs/cgroup/job/cpu.max", "200000 100000")
    machine.write("/sys/fs/cgroup/job/cpu.stat", "nr_periods 100", "nr_throttled 40")
    machine.write("/sys/fs/cgroup/job/memory.max", str(1 << 29))
    found = checks()
    assert "taskset" in found["cpus"]["fix"]
    assert "Unset OMP_PROC_BIND=true\\x1b" in found["binding"]["fix"]
    assert found["quota"]["value"] == "2 of 64 CPUs; throttled in 40% of periods"
    assert "--cpus" in found["quota"]["fix"]
    assert found["memory"]["value"].startswith("512.0 MiB")
    assert "STOKER_CACHE" in found["index cache"]["fix"]
    assert checks("--strict", status=1) == found


def test_a_missing_jpeg_path(machine, monkeypatch):
    monkeypatch.setattr(doctor, "fast_path", lambda: False)
    assert "libjpeg-turbo" in checks()["jpeg"]["fix"]


def test_a_failed_self_test_is_a_problem(machine, monkeypatch):
    machine.add_gpus(0, 1)
    machine.set(CUDA_VISIBLE_DEVICES=1)
    assert checks()["gpu"]["value"] == "1 of 2 visible, near CPUs 16-31,48-63"
    monkeypatch.setattr(doctor, "pinned_copy_selftest", lambda: SelfTest("failed", "Torn."))
    assert checks(status=1)["pinned copies"]["status"] == "problem"


def test_a_garbled_variable_is_a_problem(machine):
    machine.set(STOKER_CPUS="many")
    assert "'many'" in checks(status=1)["cpus"]["value"]
