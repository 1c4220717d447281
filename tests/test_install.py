"""Installs the last commit as users would, with no extras, and runs it outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.soak


def run(*command, cwd=None, check=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, clone)
    run(sys.executable, "-m", "build", cwd=clone)  # the wheel is built from the sdist
    (wheel,), (sdist,) = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("origin", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_demo_runs_and_the_advice_for_a_missing_extra_works(version, origin, origins, tmp_path):
    python = shutil.which(f"python{version}")
    if python is None or run(python, "--version", check=False).returncode:
        pytest.skip(f"no python{version} on the PATH")
    run(python, "-m", "venv", tmp_path / "env")
    pip, stoker = tmp_path / "env/bin/pip", tmp_path / "env/bin/stoker"
    source = origins[origin]
    if origin == "wheel" and (version == "3.10") != (sys.version_info < (3, 11)):
        # One wheel serves every Python from 3.11 on, and 3.10 needs its own.
        run(pip, "wheel", "--no-deps", origins["sdist"], cwd=tmp_path)
        (source,) = tmp_path.glob("stoker-*.whl")
    run(pip, "install", source, cwd=tmp_path)

    demo = run(stoker, "demo", "--rows", "20000", "--json", cwd=tmp_path)
    assert json.loads(demo.stdout)["rows"] == 20_000
    profile = ["profile", "--report", "report.html", "--", stoker, "demo", "--rows", "20000"]
    run(stoker, *profile, cwd=tmp_path)
    assert "</html>" in (tmp_path / "report.html").read_text()

    (tmp_path / "a.jsonl").write_text('{"text": "coal"}\n')
    refused = run(stoker, "inspect", "a.jsonl", cwd=tmp_path, check=False)
    assert refused.returncode == 1
    (advice,) = re.findall(r"`pip install '(.+?)'`", refused.stderr)
    run(pip, "install", advice, cwd=tmp_path)
    assert "text" in run(stoker, "inspect", "a.jsonl", cwd=tmp_path).stdout
