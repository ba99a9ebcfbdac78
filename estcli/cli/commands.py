"""The commands and their help."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import click

from estcli.api.commands import COMMANDS
from estcli.cli import flags, guide
from estcli.cli.signals import exit_code_of
from estcli.errors import Invalid
from estcli.report.text import printable

ARGUMENTS = "estcli.arguments"
FORMATS = ("table", "json", "csv")


class Commands(click.Group):
    """A group that lists its commands as they were added, and ends every call tidily."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = tuple(args)
        with _tidy_ending(ctx):
            return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0].endswith((".yaml", ".yml")) and not ctx.resilient_parsing:
            raise Invalid(f"A command comes before the spec, as in: estcli solve {args[0]}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _tidy_ending(ctx):
            try:
                return super().invoke(ctx)
            except click.NoSuchOption as mistake:
                flag = mistake.option_name
                owners = [
                    name for name, command in self.commands.items() if any(flag in p.opts for p in command.params)
                ]
                if not owners:
                    raise
                message = (
                    f"{flag} would have no effect on `{ctx.invoked_subcommand}`. It goes with: {', '.join(owners)}."
                )
                raise click.UsageError(message, mistake.ctx) from None


@contextmanager
def _tidy_ending(ctx: click.Context) -> Iterator[None]:
    """Ctrl-C and a closed pipe exit as the shell's own tools do. Under `--format json`, a wrong call is JSON too."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        click.echo("Interrupted.", err=True)
        ctx.exit(exit_code_of(interruption))
    except OSError as fault:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail again
        if isinstance(fault, BrokenPipeError):
            ctx.exit(141)
        raise click.UsageError(f"The system stopped the work: {fault.strerror}.") from None
    except (click.UsageError, Invalid) as mistake:
        error = click.UsageError(printable(mistake.message)) if isinstance(mistake, Invalid) else mistake
        if "--format=json" in ctx.meta[ARGUMENTS] or ("--format", "json") in pairwise(ctx.meta[ARGUMENTS]):
            from estcli.outcome import failed
            from estcli.report.writers import JsonLines

            JsonLines().write(failed(None, ctx.invoked_subcommand, Invalid(error.format_message())))
        raise error from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="estcli", message="%(prog)s %(version)s")
def estcli() -> None:
    """Estimation and detection from a YAML spec: the right number with its error, or why there is none.

    \b
    Example:
      estcli new first-success
      estcli solve first-success.yaml
    """


def _add(name: str, example: str, arguments: str = "", formats: tuple[str, ...] = FORMATS) -> None:
    """`example` is one of the bundled ones, so that the help's lines work as they stand."""

    def callback(**given: Any) -> None:
        from estcli.cli.execute import execute

        click.get_current_context().exit(execute(name, given))

    summary, options = COMMANDS[name]
    calls = f"  estcli new {example}\n  estcli {name} {example}.yaml {arguments}".rstrip()
    text = f"{summary}\n\nEach SPEC is a file, a folder of them, or - for standard input.\n\n\b\nExample:\n{calls}"
    parameters = [*flags.specs(*formats), *(flags.BY_NAME[option] for option in options)]
    estcli.add_command(click.Command(name, callback=callback, params=parameters, help=text, short_help=summary))


_add("map", "first-success", "--set y=5")
_add("ml", "bearing-lives", "--level 0.9")
_add("mmse", "first-success", "--sweep y=1:10:10")
_add("lmmse", "two-sensors-from-moments", "--format json")
_add("lrt", "pulses-needed", "--find n=1:500 --integer --until power=0.9")
_add("risk", "risk-over-the-prior")
_add("crlb", "risk-of-mean-life-estimators")
_add("derive", "first-success", "--explain", (*FORMATS, "latex"))
_add("simulate", "risk-of-mean-life-estimators", "--seed 1", ("csv", "json"))
_add("solve", "first-success")
_add("check", "first-success", "--junit report.xml")

for _command in (guide.new, guide.distributions, guide.schema, guide.completion):
    estcli.add_command(_command)
