"""Deciding which servers may receive an API key from the environment."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import httpx

from ..http import api_key_from
from ..http._addresses import is_allowed_domain, origin_of


@dataclass(frozen=True)
class Vendor:
    """A key in one of `key_variables` was issued for `domains`, or for the server that `url_variable` names."""

    domains: Sequence[str]
    key_variables: Sequence[str]
    url_variable: str

    def hosts(self, url: str) -> bool:
        parsed = _parse(url)
        return parsed.scheme == "https" and parsed.port is None and is_allowed_domain(parsed, self.domains)

    def trusts(self, *urls: str) -> bool:
        named = os.environ.get(self.url_variable, "").strip()
        origin = origin_of(_parse(named if "://" in named else f"https://{named}")) if named else None
        return all(self.hosts(url) or origin_of(_parse(url)) == origin for url in urls)

    def key(self, given: str | None, base_url: str, *other_urls: str) -> str:
        """Return the key for these URLs: the one given, or else the environment's if all of them may receive it."""
        if given is None and not self.trusts(base_url, *other_urls):
            given = ""
        return api_key_from(given, *self.key_variables, required=self.hosts(base_url))


def _parse(url: str) -> httpx.URL:
    try:
        return httpx.URL(url.strip())
    except httpx.InvalidURL:
        return httpx.URL()
