"""Settings from flags, then CLICKODDS_* variables, then a TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, TomlConfigSettingsSource

from clickodds.errors import InvalidSettings
from clickodds.settings import ServerSettings, explained, given

ConfigFile = Annotated[
    Path | None, Parameter(env_var="CLICKODDS_CONFIG", help="A TOML file of settings.")
]


def configured(flags: BaseModel | None, file: Path | None) -> ServerSettings:
    """All settings. One file serves every command, and each takes the groups that it needs."""

    class Sources(ServerSettings, BaseSettings):
        model_config = SettingsConfigDict(
            env_prefix="CLICKODDS_", env_ignore_empty=True, enable_decoding=False
        )

        @classmethod
        def settings_customise_sources(cls, kind: Any, /, **sources: Any) -> Any:  # type: ignore[override]
            toml = TomlConfigSettingsSource(kind, file)
            return sources["init_settings"], sources["env_settings"], toml

    if file and not file.is_file():
        raise InvalidSettings("no such file", file=str(file))
    try:
        return Sources(**(given(flags, type(flags)) if flags else {}))
    except ValidationError as error:
        raise explained(error) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidSettings(f"not TOML: {error}", file=str(file)) from None
