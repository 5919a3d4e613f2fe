"""The `cosdisc` program: it lists the commands, and turns their errors into messages.

Each command imports what it needs when it runs, so that `--help` loads no torch.
"""

import atexit
import gc
import logging
import os
import sys
import traceback
from typing import Annotated

import typer

from hf_cosdisc import __version__
from hf_cosdisc.cli.compare import compare, score
from hf_cosdisc.cli.evaluate import evaluate
from hf_cosdisc.cli.fit import audit, count, fit, push
from hf_cosdisc.cli.output import plain_streams
from hf_cosdisc.cli.paper import paper
from hf_cosdisc.cli.words import analogy, bias, change, index, senses, similar
from hf_cosdisc.errors import InputError, is_out_of_memory

COMMANDS = (
    compare,
    score,
    evaluate,
    fit,
    audit,
    paper,
    count,
    push,
    senses,
    change,
    bias,
    index,
    similar,
    analogy,
)

app = typer.Typer(
    help="Frequency-discounted cosine similarity for Hugging Face models.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command()(command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(f"hf-cosdisc {__version__}" if version else context.get_help())


@plain_streams()
def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake is a message on standard error, and exit status 2."""
    if arguments is None:  # The process is ours, and not a caller's.
        # Importing torch and transformers makes a million objects that live to the end. Searching
        # them for garbage, as they grow and again at exit, takes a quarter of a short command.
        gc.set_threshold(2000, 10, 200)
        atexit.register(gc.freeze)
    logger = logging.getLogger("hf_cosdisc")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        status = app(arguments, prog_name="cosdisc", standalone_mode=False)
    except Exception as error:
        if (message := _message(error)) is None:
            # Python prints the traceback after `main` has ended, so it needs a filter of its own.
            sys.excepthook = plain_streams()(traceback.print_exception)
            raise
        print(f"Error: {message}", file=sys.stderr)
        status = 2
    finally:
        logger.removeHandler(handler)
    if status:
        sys.exit(status)


def _message(error: Exception) -> str | None:
    """What to tell the user, or None for an error that is a bug."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, InputError | OSError):
        return str(error)
    if hasattr(error, "format_message"):  # Typer keeps the classes of its usage errors private.
        return f"{' '.join(error.format_message().split())} See --help."
    if is_out_of_memory(error):
        return "Out of memory. Use less data at once, a smaller model, or another --device."
    return None
