"""Who may ask what. No rule here depends on the client's address, which a proxy hides."""

import ipaddress
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from driftrec.errors import DriftrecError

Refusal = tuple[int, str]

_READING = ("GET", "HEAD")
_PUBLIC = ("/", "/healthz", "/readyz", "/metrics")
_FOR_READ_TOKEN = {
    "/v1/recommendations": ("GET", "POST"),
    "/v1/predictions": ("GET", "POST"),
    "/v1/similar": ("GET",),
    "/v1/items": ("GET",),
}
"""What a shop's page shows. Its token is no secret, so a new route is closed to it by default."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(64)
def _cannot_be_rebound(authority: bytes, trusted: tuple[str, ...]) -> bool:
    """Whether no other web site can have pointed this Host header's name at us."""
    text = authority.decode("latin-1").lower()
    name = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name in ("localhost", "", *map(str.lower, trusted))
    return True


def _is_cross_site(headers: Mapping[bytes, bytes]) -> bool:
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


def _bears(headers: Mapping[bytes, bytes], token: str | None) -> bool:
    if not token:
        return False
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and secrets.compare_digest(given, token.encode())


@dataclass(frozen=True)
class Access:
    """The rules for who may call the API."""

    token: str | None = field(default=None, repr=False)
    open: bool = False
    """Whether anyone who can reach the address may read and write."""
    hosts: tuple[str, ...] = ()
    """Names by which browsers may reach a server that has no token."""
    read_token: str | None = field(default=None, repr=False)
    """It gives lists, predictions and items, also to pages of other origins."""

    @property
    def tokens(self) -> list[str]:
        return [token for token in (self.token, self.read_token) if token]

    def check_address(self, host: str) -> None:
        if self.tokens and self.open:
            raise DriftrecError("Give a token or --open-to-anyone, not both.")
        if not all("!" <= letter <= "~" for token in self.tokens for letter in token):
            raise DriftrecError("A token must be printable ASCII without spaces.")
        if self.token and self.token == self.read_token:
            raise DriftrecError("The read token must differ from the token, or it could erase.")
        if not (is_loopback(host) or self.tokens or self.open):
            raise DriftrecError(
                f"On {host or 'every address'}, other machines could read histories and erase "
                "users. Set DRIFTREC_TOKEN, or add --open-to-anyone."
            )

    def has_read_token(self, headers: Mapping[bytes, bytes]) -> bool:
        return _bears(headers, self.read_token)

    def allows_preflight(self, method: str, path: str) -> bool:
        """A browser asks without the token whether a page of another origin may send it."""
        return method == "OPTIONS" and bool(self.read_token) and path in _FOR_READ_TOKEN

    def refusal(self, method: str, path: str, headers: Mapping[bytes, bytes]) -> Refusal | None:
        is_public = path in _PUBLIC or path.startswith("/page/")
        if not is_public and self.has_read_token(headers):
            if method in _FOR_READ_TOKEN.get(path, ()):
                return None
            return 403, "The read token only reads lists, predictions and items."
        if method not in _READING and _is_cross_site(headers):
            return 403, "Other web sites may not send this request."
        if is_public or _bears(headers, self.token):
            return None
        if self.token or self.read_token:
            return 401, "Send the token, as in Authorization: Bearer TOKEN."
        # An open server has names that we cannot know. Only a browser's write has an origin.
        if self.open and b"origin" not in headers:
            return None
        if _cannot_be_rebound(headers.get(b"host", b""), self.hosts):
            return None
        return 403, "This host name is not trusted. Use the address, or add --allow-host NAME."
