"""The commands that help a newcomer find their way."""

from __future__ import annotations

import sys

import click


@click.command(short_help="List the bundled examples, or copy one.")
@click.argument("example", required=False)
@click.argument("destination", required=False, type=click.Path(), default=".")
def new(example: str | None, destination: str) -> None:
    """List the bundled examples, or copy one and its data to a file or folder. Nothing is overwritten.

    \b
    Example:
      estcli new first-success homework.yaml
    """
    from estcli.cli.examples import copy_example, show_examples

    if example is None:
        show_examples()
    else:
        click.echo("".join(f"Wrote {path}\n" for path in copy_example(example, destination)), nl=False)


@click.command(short_help="Show each family's parameters, support and density.")
@click.argument("name", required=False)
def distributions(name: str | None) -> None:
    """List the families of distributions, or show one's parameters, support and density.

    \b
    Example:
      estcli distributions gamma
    """
    from estcli.report.families import family_blocks, list_blocks
    from estcli.report.layout import Screen

    Screen(sys.stdout).print(family_blocks(name) if name else list_blocks())


@click.command(short_help="Print a JSON Schema of specs, for editors.")
def schema() -> None:
    """Print a JSON Schema with which an editor can complete and check a spec.

    \b
    Example:
      estcli schema > estcli.schema.json
    """
    import json

    from estcli.spec.reader import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


@click.command(short_help="Print a script that completes commands in a shell.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, options and file names. Load it from the shell's start-up file.

    \b
    Example:
      eval "$(estcli completion bash)"
    """
    from click.shell_completion import shell_complete

    ctx.exit(shell_complete(ctx.find_root().command, {}, "estcli", "_ESTCLI_COMPLETE", f"{shell}_source"))
