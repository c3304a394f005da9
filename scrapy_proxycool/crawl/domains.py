"""Which sites are siblings, by the copy of the public suffix list that tldextract ships."""

from __future__ import annotations

from functools import lru_cache

from tldextract import TLDExtract

_split = TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)


@lru_cache(maxsize=4096)
def domain_of(site: str) -> str:
    """The registered domain, so that tenants of one hosting company are no siblings."""
    parts = _split(site)
    if parts.suffix:
        return f"{parts.domain}.{parts.suffix}"
    # An address has no subdomain, and a private name such as a.shop.test no public suffix.
    return f"{parts.subdomain.rpartition('.')[2]}.{parts.domain}" if parts.subdomain else site
