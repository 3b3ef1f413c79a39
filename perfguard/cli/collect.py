"""``perfguard collect``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from perfguard.cli.collecting import collection_options, destination, measurement, prepared_meter, show_or_judge


@click.command(context_settings={"allow_interspersed_args": False})
@collection_options
@click.argument("program", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def collect(
    context: click.Context,
    /,
    program: tuple[str, ...],
    output: Path | None,
    base: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Profile a program: perfguard collect -- python train.py

    A Python program marks its steps with perfguard.current().step(), which keeps set-up and warm-up out of
    the figures. With no program, msprof samples the system for as long as the switch sys-period says.
    """
    meter = prepared_meter(options)
    switches = meter.plan(meter.settings).switches
    if not program and "sys-period" not in switches:
        raise click.UsageError("Give a program after --, or sample the system with --backend=msprof and sys-period.")
    output = destination(meter, output)
    kernels = bool(program) and switches.get("task-time") != "off"
    with measurement(meter, output, kernels=kernels) as recording:
        recording.launch(list(program))
    if kernels or not program:
        show_or_judge(context, output, base, as_json=as_json)
