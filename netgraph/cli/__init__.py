"""The `netgraph` command. Each module holds the commands of one job."""

import atexit
import gc
import importlib
import sys

import typer

from netgraph.errors import NetgraphError
from netgraph.version import __version__

app = typer.Typer(
    help="How long does this traffic take on this fabric under this routing, and what holds it back?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# Each command's module and function. Only the one that is asked for is imported.
COMMANDS = {
    "run": "run:run",
    "compare": "compare:compare",
    "curve": "curve:curve",
    "sweep": "sweep:sweep",
    "explain": "explain:explain",
    "diff": "diff:diff",
    "report": "report:report",
    "plot": "report:plot",
    "export": "export:export",
    "inspect": "inspect:inspect",
    "calibrate": "calibrate:calibrate",
    "pin": "pin:pin",
    "init": "catalogue:init",
    "list": "catalogue:list_kinds",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"netgraph {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", help="Print the version.", callback=_print_version, is_eager=True),
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # Modules are never garbage. Scanning them, now and again on exit, would be a fifth of a small run.
        gc.freeze()
        atexit.register(gc.freeze)
    app.registered_commands.clear()
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        module, function = f"{__name__}.{COMMANDS[name]}".split(":")
        app.command(name)(getattr(importlib.import_module(module), function))
    try:
        app(arguments, prog_name="netgraph")
    except (NetgraphError, MemoryError) as error:
        cause = "out of memory; use fewer ranks or flows" if isinstance(error, MemoryError) else error
        print(f"netgraph: error: {cause}", file=sys.stderr)
        sys.exit(2)
