"""Who may ask what. No rule here depends on the client's address, which a proxy hides."""

import ipaddress
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from driftrec.errors import DriftrecError

Refusal = tuple[int, str]

_READING = ("GET", "HEAD")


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


@dataclass(frozen=True)
class Access:
    """The rules for who may call the API."""

    token: str | None = field(default=None, repr=False)
    open: bool = False
    """Whether anyone who can reach the address may read and write."""
    hosts: tuple[str, ...] = ()
    """Names by which browsers may reach a server that has no token."""

    def check_address(self, host: str) -> None:
        if self.token and self.open:
            raise DriftrecError("Give a token or --open-to-anyone, not both.")
        if self.token and not all("!" <= letter <= "~" for letter in self.token):
            raise DriftrecError("The token must be printable ASCII without spaces.")
        if not (is_loopback(host) or self.token or self.open):
            raise DriftrecError(
                f"On {host or 'every address'}, other machines could read histories and erase "
                "users. Set DRIFTREC_TOKEN, or add --open-to-anyone."
            )

    def refusal(self, method: str, headers: Mapping[bytes, bytes], public: bool) -> Refusal | None:
        """`public` says that the route shows nothing of users or items."""
        if method not in _READING and _is_cross_site(headers):
            return 403, "Other web sites may not send this request."
        if public:
            return None
        if self.token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() == b"bearer" and secrets.compare_digest(given, self.token.encode()):
                return None
            return 401, "Send the token, as in Authorization: Bearer TOKEN."
        # An open server has names that we cannot know. Only a browser's write has an origin.
        if self.open and b"origin" not in headers:
            return None
        if _cannot_be_rebound(headers.get(b"host", b""), self.hosts):
            return None
        return 403, "This host name is not trusted. Use the address, or add --allow-host NAME."
