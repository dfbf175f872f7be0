"""Settings from flags, then CLICKODDS_* variables, then a TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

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
            toml = InitSettingsSource(kind, _read(file) if file else {})
            return sources["init_settings"], sources["env_settings"], toml

    try:
        return Sources(**(given(flags, type(flags)) if flags else {}))
    except ValidationError as error:
        raise explained(error) from None


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise InvalidSettings("no such file", file=str(file))
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidSettings(f"not TOML: {error}", file=str(file)) from None
    return {name.replace("-", "_"): value for name, value in table.items()}
