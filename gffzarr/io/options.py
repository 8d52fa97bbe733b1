"""Which of a command's storage options belong to which protocol.

One set of options serves every place that a command reads or writes, so each protocol must take
its own and no other's: a bucket's keys are of no use to a web site, and must not be sent to one.
"""

from collections.abc import Mapping
from typing import Any

_ALIASES = {"s3a": "s3", "gcs": "gs", "http": "https"}
_OWNED = {
    "s3": {
        *("anon", "key", "secret", "username", "password", "profile", "session", "use_ssl"),
        *("config_kwargs", "s3_additional_kwargs", "cache_regions"),
    },
    "gs": {"project", "access", "consistency", "default_location", "session_kwargs"},
    "https": {
        *("headers", "auth", "cookies", "ssl", "proxy", "proxy_auth", "params"),
        *("allow_redirects", "encoded", "get_client", "simple_links"),
    },
}
_S3_CLIENT = ("aws_", "endpoint_url", "region_name", "verify", "use_ssl")


def options_of(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options for one protocol. Those under its name, as in `{"gs": {...}}`, are its alone."""
    protocol = _ALIASES.get(protocol, protocol)
    nested = {
        _ALIASES.get(name, name): value
        for name, value in options.items()
        if _ALIASES.get(name, name) in _OWNED
    }
    flat = {
        name: value for name, value in options.items() if _ALIASES.get(name, name) not in nested
    }
    if protocol not in _OWNED:
        return flat
    # An option that nobody owns, such as a misspelt one, goes to buckets, which name it.
    unowned = None if protocol == "https" else protocol
    own = {name: v for name, v in flat.items() if (_owner(name, flat) or unowned) == protocol}
    return own | dict(nested.get(protocol, {}))


def _owner(name: str, options: Mapping[str, Any]) -> str | None:
    for protocol, names in _OWNED.items():
        if name in names:
            return protocol
    if name == "client_kwargs":
        return "s3" if any(key.startswith(_S3_CLIENT) for key in options[name] or ()) else "https"
    # Both kinds of bucket take these two. S3 has a token only beside a key.
    if name == "token":
        return "s3" if {"key", "username"} & options.keys() else "gs"
    if name == "endpoint_url" and _OWNED["s3"] & options.keys():
        return "s3"
    return None
