"""`clickodds serve`."""

import logging
from typing import Annotated

from cyclopts import Parameter

from clickodds.cli.configuration import ConfigFile, configured
from clickodds.settings import ServerSettings


def serve(
    *,
    flags: Annotated[ServerSettings | None, Parameter(name="*")] = None,
    config: ConfigFile = None,
) -> None:
    """Run the HTTP service.

    Each flag is also a variable (--data-dir is CLICKODDS_DATA_DIR) and a key of the TOML file.
    Settings of the model and of tracking are stored, and hold until another value is given.
    """
    settings = configured(flags, config)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    from clickodds.server.run import run

    run(settings)
