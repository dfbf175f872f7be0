"""Who may call what."""

import functools
import hmac
import ipaddress
import logging
import secrets
from urllib.parse import urlsplit

from clickodds import durable
from clickodds.errors import InvalidSettings
from clickodds.server.problems import Refused
from clickodds.settings import ServerSettings

HEALTH_PATHS = ("/healthz", "/readyz")
PAGE_PATHS = ("/", "/docs", "/openapi.json")  # They hold no data, and ask for the token themselves.
APP_PATHS = ("/learn", "/predict", "/rank", "/feedback")
logger = logging.getLogger("clickodds")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"


@functools.lru_cache(64)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(b"//" + host).hostname.decode())  # type: ignore[union-attr]
    except (ValueError, AttributeError):
        return False


def _lacks_token(settings: ServerSettings) -> bool:
    return not settings.token and bool(settings.app_token or not is_loopback(settings.host))


def check_tokens(settings: ServerSettings) -> None:
    if settings.token and settings.token == settings.app_token:
        raise InvalidSettings("app_token: must differ from token, which opens everything")
    if settings.cluster and _lacks_token(settings):
        raise InvalidSettings("token: in a cluster, set the same CLICKODDS_TOKEN on every node")


class Access:
    def __init__(self, settings: ServerSettings) -> None:
        token = _generated_token(settings) if _lacks_token(settings) else settings.token
        self._token = token.encode() if token else None
        self._app_token = settings.app_token.encode() if settings.app_token else None

    def refusal(self, path: str, headers: dict[bytes, bytes]) -> Refused | None:
        if path in HEALTH_PATHS:
            return None
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            return Refused(403, "pages of another origin may not call this service")
        if not self._token:
            # A page whose own name resolves to loopback would pass for the same origin.
            if not host or _names_loopback(host):  # Browsers always send one.
                return None
            return Refused(403, "the Host must be localhost, unless a token is set")
        if path in PAGE_PATHS or path.startswith("/static/"):
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if hmac.compare_digest(given, self._token):
            return None
        if not self._app_token or not hmac.compare_digest(given, self._app_token):
            return Refused(401, "send the token as `Authorization: Bearer TOKEN`")
        if path in APP_PATHS:
            return None
        return Refused(403, f"the app token opens only {', '.join(APP_PATHS)}")


def _generated_token(settings: ServerSettings) -> str:
    path = settings.data_dir / "token"
    if not path.exists() or not path.read_text().strip():
        with durable.replacing(path) as temporary:
            temporary.touch(0o600)
            temporary.write_text(secrets.token_urlsafe(32) + "\n")
    logger.info("Requests need the bearer token in %s", path)
    return path.read_text().strip()
