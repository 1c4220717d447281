"""Describes a contender, and takes its turns in a process of its own."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.environments import ROOT

Figures = dict[str, float]

WARM_UP = 1.0
_RESUMING_S = 0.3  # for a stopped process to fill the processor's caches again
_LONGEST_TURN_S = 1200
_ENDING_S = 20
# The kernel ends a stopped group of the same session once its parent has gone. `preexec_fn` also
# runs the fork hooks of the libraries that wrote the data, and some of them warn.
_OWN_GROUP = {"process_group": 0} if sys.version_info >= (3, 11) else {"preexec_fn": os.setpgrp}


class Failed(Exception):
    """A contender has crashed or hung. The message holds what it printed."""


class Run:
    """A contender. `before` is called ahead of each of its turns, and is not timed.

    `seconds=0` stops at the first batch. `repeat` caps the turns of a very slow one.
    `memory` adds `private_mib`, the peak of its anonymous and shared memory.
    `inside` names one of `environments.RECIPES`. With `stays`, one process takes all turns, and
    is stopped in between with its workers, so that it neither works ahead nor disturbs another.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        inside: str | None = None,
        env: Mapping[str, str] | None = None,
        before: Callable[[], object] | None = None,
        warm_up: float = WARM_UP,
        seconds: float | None = None,
        repeat: int | None = None,
        memory: bool = False,
        stays: bool = False,
    ) -> None:
        self.function, self.arguments, self.inside = function, arguments, inside
        self.env, self.before, self.repeat, self.memory = env or {}, before, repeat, memory
        self.warm_up, self.seconds, self.stays = warm_up, seconds, stays


class Peer(Run):
    """A contender that is not Stoker. It stays by default, since most take long to start."""

    def __init__(self, *call: Any, stays: bool = True, **options: Any) -> None:
        super().__init__(*call, stays=stays, **options)


class Contender:
    """The process of a `Run`, which `benchmarks.measure` drives. A turn starts it if need be."""

    def __init__(self, run: Run, python: str = sys.executable, **env: str) -> None:
        self.run, self._python, self._env = run, python, {**os.environ, **env, **run.env}
        self._process: subprocess.Popen[bytes] | None = None

    def turn(self, seconds: float) -> Figures:
        run = self.run
        if run.before is not None:
            run.before()
        warm_up = run.warm_up if self._process is None else _RESUMING_S
        process = self._process or self._start()
        os.killpg(process.pid, signal.SIGCONT)
        with suppress(BrokenPipeError):  # the missing reply reports that
            process.stdin.write(
                b"%f %f\n" % (warm_up, seconds if run.seconds is None else run.seconds)
            )
        figures = self._reply(process)
        if figures.pop("goes_on") and run.stays:
            os.killpg(process.pid, signal.SIGSTOP)
        else:
            self.close()
        return figures

    def close(self) -> str:
        """End the process and its workers, after a time to tidy up. Return what they printed."""
        if (process := self._process) is None:
            return ""
        self._process = None
        with process, suppress(ProcessLookupError):
            process.stdin.close()
            os.killpg(process.pid, signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_ENDING_S)
            os.killpg(process.pid, signal.SIGKILL)
        with self._output as output:
            output.seek(0)
            return output.read().decode(errors="replace")

    def _start(self) -> subprocess.Popen[bytes]:
        function, arguments = self.run.function, json.dumps(self.run.arguments, default=str)
        call = [function.__module__, function.__name__, arguments]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self._process = subprocess.Popen(
            [self._python, "-m", "benchmarks.measure", *call],
            bufsize=0,
            cwd=ROOT,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            **_OWN_GROUP,
        )
        return self._process

    def _reply(self, process: subprocess.Popen[bytes]) -> Figures:
        peak, until, memory = 0.0, time.monotonic() + _LONGEST_TURN_S, self.run.memory
        while not (ready := select.select([process.stdout], [], [], 0.02 if memory else 1)[0]):
            if process.poll() is not None or time.monotonic() > until:
                break
            if memory:
                peak = max(peak, _private_mib(process.pid))
        if ready and (line := process.stdout.readline()):
            return json.loads(line) | ({"private_mib": peak} if memory else {})
        raise Failed(f"{self.run.function.__name__} gave no result:\n{self.close()}")


def _private_mib(pid: int) -> float:
    """Return the memory that no file backs, so that the kernel cannot take it back.

    It is that of the process and its workers. Pages that they share count for each.
    """
    kib = 0
    with suppress(OSError, psutil.Error):
        parent = psutil.Process(pid)
        for process in parent, *parent.children(recursive=True):
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith(("RssAnon", "RssShmem")):
                    kib += int(line.split()[1])
    return kib / 1024
