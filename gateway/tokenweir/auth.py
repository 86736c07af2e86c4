"""Who is calling."""

import hashlib
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass

from tokenweir.config.schema import Config, Policy
from tokenweir.errors import invalid_api_key
from tokenweir.models import Model, ModelNames


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    policy: Policy
    models: frozenset[str] | None
    anonymous: bool = False

    def may_use(self, model: Model) -> bool:
        return self.models is None or model.name in self.models


def presented_keys(headers: Mapping[str, str]) -> list[str]:
    """Some clients fill both headers, one of them with a placeholder."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else None
    return [key for key in (bearer, headers.get("x-api-key")) if key]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _digest(key: str) -> bytes:
    # Keys are looked up by digest, so a look-up's timing says nothing about them.
    return hashlib.sha256(key.encode()).digest()


class Keys:
    def __init__(self, config: Config, names: ModelNames) -> None:
        self._anonymous: Tenant | None = None
        if not config.tenants:
            models = names.select(config.policy.models)
            self._anonymous = Tenant("default", config.policy, models, anonymous=True)
        self._tenants: dict[bytes, Tenant] = {}
        for name, settings in config.tenants.items():
            policy = settings.over(config.policy)
            tenant = Tenant(name, policy, names.select(policy.models))
            self._tenants |= {_digest(key.get_secret_value()): tenant for key in settings.keys}
        operator_keys = filter(None, (config.admin_key, config.metrics_key))
        self._scrapers = {_digest(key.get_secret_value()) for key in operator_keys}

    def authenticate(self, headers: Mapping[str, str]) -> Tenant:
        if self._anonymous:
            return self._anonymous
        keys = presented_keys(headers)
        for key in keys:
            if tenant := self._tenants.get(_digest(key)):
                return tenant
        if keys:
            raise invalid_api_key("The API key is not valid.")
        raise invalid_api_key("Send an API key in `Authorization: Bearer` or `x-api-key`.")

    def admit_scraper(self, headers: Mapping[str, str], peer: str) -> None:
        if self._scrapers:
            if self._scrapers.isdisjoint(map(_digest, presented_keys(headers))):
                raise invalid_api_key("/metrics needs metrics_key or admin_key as a bearer token.")
        # A proxy on this host makes every caller look local, but says that it forwarded.
        elif not is_loopback(peer) or "x-forwarded-for" in headers or "forwarded" in headers:
            raise invalid_api_key("/metrics is open on loopback only; set metrics_key.")
