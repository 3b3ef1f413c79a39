"""The command group. A command's module is imported only when it runs or its help is shown."""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import click

from perfguard.cli.common import EXIT_USAGE, project_settings
from perfguard.errors import PerfguardError

if TYPE_CHECKING:
    from perfguard.protocols.backend import BackendOptions

_COMMANDS = (
    "ab",
    "attach",
    "baseline",
    "bisect",
    "collect",
    "compare",
    "doctor",
    "history",
    "report",
    "show",
)
_PLUGIN_COMMANDS = "perfguard._commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_COMMANDS, *entry_points(group=_PLUGIN_COMMANDS).names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        from perfguard.errors import nearest

        if cmd_name in _COMMANDS:
            command = getattr(import_module(f"perfguard.cli.{cmd_name}"), cmd_name)
        elif cmd_name in (points := entry_points(group=_PLUGIN_COMMANDS)).names:
            command = points[cmd_name].load()
        else:
            ctx.fail(f"There is no command {cmd_name!r}. {nearest(cmd_name, self.list_commands(ctx))}")
        assert isinstance(command, click.Command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PerfguardError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(EXIT_USAGE)
        except KeyboardInterrupt:  # click would exit with 1, which here means "regressed".
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group("perfguard", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="perfguard")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Find out whether a workload got slower on an Ascend NPU, and which operator did it.

    Exit codes: 0 passed or improved, 1 regressed, 2 bad usage or unreadable input, 3 could not judge.
    """
    ctx.obj = _backend_options


def _backend_options(name: str) -> BackendOptions:
    """Give a plugin's command its backend's configuration, which it cannot read through the public API."""
    from perfguard.protocols.backend import BackendOptions

    settings = project_settings()
    return BackendOptions(settings.root, settings.chip, settings.tables.get(name, {}))
