"""The command line. Each command is a module that is imported when it is asked for."""

import atexit
import gc
import os
import signal
import sys

from cyclopts import App, CycloptsError, Parameter

from clickodds.errors import ClickoddsError

COMMANDS = {
    "serve": "Run the HTTP service.",
    "train": "Train a model on files.",
    "evaluate": "Judge a model on labelled files.",
    "predict": "Print a probability for each event in files.",
    "export": "Print a model's weights by name.",
    "send": "Teach a running server the events in files.",
    "demo": "Watch it learn in a simulated shop.",
}


def main() -> None:
    # Collecting among the objects that imports make would take a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app = App(
        name="clickodds",
        help="Learn click probabilities from a live stream.",
        default_parameter=Parameter(negative=()),
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"clickodds.cli.{name}:{name}", name=name, help=summary, sort_key=order)
    try:
        try:
            app(sys.argv[1:], exit_on_error=False, print_error=False)
        finally:
            sys.stdout.flush()
    except CycloptsError as error:
        sys.exit(f"clickodds: {_usage_error(error)}")
    except ClickoddsError as error:
        sys.exit(f"clickodds: {error}")
    except OSError as error:
        # Python flushes the output again as it exits, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"clickodds: {place}{error.strerror or error}")


def _usage_error(error: CycloptsError) -> Exception:
    from pydantic import ValidationError

    from clickodds.settings import explained

    return explained(error.__cause__) if isinstance(error.__cause__, ValidationError) else error
