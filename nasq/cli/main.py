"""The entry point of the `nasq` command."""

import gc
import io
import os
import sys

import click

from nasq import __version__
from nasq.cli import backup, fleet, jobs, options, run, specs, start, ui
from nasq.errors import InputError, NasqError

_QUICK_COMMANDS = ("check", "download", "list", "logs", "show", "submit", "workers")
"""These start no trial, which would inherit their variables."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
@click.pass_context
def nasq(context: click.Context) -> None:
    """Neural architecture search on your own machines. Start with `nasq demo`."""
    if context.invoked_subcommand in _QUICK_COMMANDS:
        # pydantic would look for plugins in the metadata of every installed package.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"


for _module in (backup, fleet, jobs, run, specs, start, ui):
    for _member in vars(_module).values():
        if isinstance(_member, click.Command):
            nasq.add_command(_member)


def main() -> None:
    """Run the command. Print an expected error as one message, and exit with 2 for bad input or else 1."""
    options.collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        nasq(prog_name="nasq")
    except NasqError as error:
        click.echo(f"nasq: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        where = ""
        if error.filename:
            where = f"{os.fsdecode(error.filename)}: "
        click.echo(f"nasq: {where}{error.strerror or error}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter would spend a tenth of a short command on collections as it exits
