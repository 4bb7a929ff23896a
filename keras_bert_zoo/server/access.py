"""Who may ask the server."""

import hmac
import ipaddress
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import api_keys
from keras_bert_zoo.specs.commands import ServeOptions


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _hostname(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None


class Access(NamedTuple):
    is_local: bool
    api_key: str | None

    @classmethod
    def of(cls, options: ServeOptions, address: str) -> Self:
        require(
            _is_loopback(address) or options.api_key_file or options.open_to_all,
            f"other machines can reach --host={options.host}. Give --api_key_file, or "
            "--open_to_all if anyone may use these models.",
        )
        api_key = api_keys.read(options.api_key_file) if options.api_key_file else None
        return cls(_is_loopback(address), api_key)

    def check_origin(self, headers: Headers) -> None:
        """Refuses foreign origins and hosts, since a web page can make a browser call loopback."""
        if not self.is_local:
            return
        host = headers.get("host", "localhost")
        if not _is_loopback(_hostname(host)):
            raise HTTPException(403, "This server answers only as localhost or 127.0.0.1.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            raise HTTPException(403, "Cross-origin requests are not allowed.")

    def check_key(self, headers: Headers) -> None:
        if not self.api_key:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.strip().encode(), self.api_key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = "This server needs its key, as `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
