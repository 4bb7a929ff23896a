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


def _hostname(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname
    except ValueError:
        return None


class Access(NamedTuple):
    api_key: str | None
    allowed_hosts: frozenset[str] | None  # beside loopback. None allows all

    @classmethod
    def of(cls, options: ServeOptions, address: str) -> Self:
        require(
            _is_loopback(address) or options.api_key_file or options.open_to_all,
            f"other machines can reach --host={options.host}. Give --api_key_file, or "
            "--open_to_all if anyone may use these models.",
        )
        for name in options.allowed_hosts:
            require(
                "*" not in name and _hostname(name) == name.lower().strip("[]"),
                f"--allowed_host is {name}. Give a bare name, such as models.example.org.",
            )
        api_key = api_keys.read(options.api_key_file) if options.api_key_file else None
        # A browser never sends a bearer key by itself, so with one no web page can use the server.
        is_guarded = options.allowed_hosts or (_is_loopback(address) and not api_key)
        hosts = frozenset(str(_hostname(name)) for name in options.allowed_hosts)
        return cls(api_key, hosts if is_guarded else None)

    def check_origin(self, headers: Headers) -> None:
        """Refuses foreign hosts and origins, since a web page can make a browser call loopback.

        Starlette's TrustedHostMiddleware checks no origin, and its refusal names no remedy.
        """
        if self.allowed_hosts is None:
            return
        host = headers.get("host", "localhost")
        if not (_is_loopback(_hostname(host)) or _hostname(host) in self.allowed_hosts):
            raise HTTPException(
                403, f"This server does not answer as {host!r:.80}. See --allowed_host."
            )
        # A proxy may end TLS, and may put its own target in Host.
        origin = headers.get("origin", f"http://{host}").partition("://")[2]
        if origin != host and _hostname(origin) not in self.allowed_hosts:
            raise HTTPException(
                403, "Cross-origin requests are not allowed. Behind a proxy, see --allowed_host."
            )

    def check_key(self, headers: Headers) -> None:
        if not self.api_key:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.strip().encode(), self.api_key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = "This server needs its key, as `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
