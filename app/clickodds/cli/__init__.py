"""The command line. Each command is a module that is imported when it is asked for."""

import sys

from cyclopts import App, Parameter

from clickodds.errors import ClickoddsError

COMMANDS = {
    "serve": "Run the HTTP service.",
}


def main() -> None:
    app = App(
        name="clickodds",
        help="Learn click probabilities from a live stream.",
        default_parameter=Parameter(negative=()),
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"clickodds.cli.{name}:{name}", name=name, help=summary, sort_key=order)
    try:
        app()
    except ClickoddsError as error:
        sys.exit(f"clickodds: {error}")
