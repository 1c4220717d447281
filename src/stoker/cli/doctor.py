"""`stoker doctor` checks the machine and the installation."""

import json
import textwrap
from dataclasses import asdict

import click

from stoker.diagnosis.doctor import Check, checks

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
@click.option("--strict", is_flag=True, help="Exit with 1 after a warning too.")
def command(as_json: bool, strict: bool) -> None:
    """Check CPUs, limits, the JPEG path and pinned copies.

    Start it the way that training starts (same container, launcher and variables), so that it sees
    the same limits. It exits with 1 if it finds a problem.

    \b
    Examples:
      stoker doctor
      srun --cpus-per-task 8 stoker doctor --strict
      stoker doctor --json
    """
    done = []
    for check in checks():
        done.append(check)
        if not as_json:
            _show(check)
    if as_json:
        click.echo(json.dumps({"checks": [asdict(check) for check in done]}, indent=2))
    if any(check.status == "problem" or (strict and check.status != "ok") for check in done):
        raise SystemExit(1)


def _show(check: Check) -> None:
    status = click.style(f"{check.status:<8}", fg=_COLOURS[check.status])
    indent = " " * 24
    lines = textwrap.wrap(check.value, 72, break_long_words=False, break_on_hyphens=False)
    click.echo(f"{status} {check.name:<14} " + f"\n{indent}".join(lines))
    if check.fix:
        click.echo(textwrap.indent(textwrap.fill(f"Fix: {check.fix}", 72), indent))
