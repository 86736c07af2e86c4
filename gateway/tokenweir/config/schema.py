"""Every key of the config file."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator
from pydantic_core import PydanticCustomError

from tokenweir.config.values import (
    ApiRoot,
    CaFile,
    HeaderText,
    Key,
    LocalPath,
    Name,
    Origin,
    Positive,
    ProxyUrl,
    Usd,
)

UpstreamKind = Literal["vllm", "llamacpp", "openai"]


def _mistake(message: str, *place: str | int) -> PydanticCustomError:
    """An error at `place`, a path below the section that raises it."""
    return PydanticCustomError("placed", "{message}", {"message": message, "place": place})


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if given is None:  # a heading whose lines are all commented out
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise _mistake(f"unknown key; {_suggest(str(key), cls.model_fields)}", key)
        return given


def _suggest(key: str, known: Iterable[str]) -> str:
    if nearest := get_close_matches(key.lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"remove it or use one of: {', '.join(known)}"


class Timeouts(Section):
    connect: Positive = 5
    first_token: Positive = 600
    idle: Positive = 600


class UpstreamConfig(Section):
    name: HeaderText = "default"
    url: ApiRoot
    kind: UpstreamKind | None = None
    api_key: Key | None = None
    models: list[Name] | None = None
    timeouts: Timeouts = Timeouts()
    ca_file: CaFile | None = None
    proxy: ProxyUrl | None = None


class Price(Section):
    """USD per million tokens."""

    input: Usd = 0
    cached_input: Usd | None = None
    output: Usd = 0


class ModelConfig(Section):
    upstream_model: Name | None = None
    aliases: list[Name] = []
    price: Price | None = None


class Policy(Section):
    models: list[Name] | None = None
    allow_fields: list[Name] = []


class TenantConfig(Policy):
    keys: list[Key] = []

    def over(self, defaults: Policy) -> Policy:
        """This tenant's policy: its own keys laid over every tenant's defaults."""
        own = {key: getattr(self, key) for key in self.model_fields_set - {"keys"}}
        return defaults.model_copy(update=own)


class Slo(Section):
    ttft_ms: Positive = 300
    itl_ms: Positive = 20


class Config(Section):
    upstreams: list[UpstreamConfig] = Field(min_length=1)
    state_dir: LocalPath = Field(default_factory=lambda: platformdirs.user_data_path("tokenweir"))
    admin_key: Key | None = None
    metrics_key: Key | None = None
    max_body_bytes: PositiveInt = 32 * 1024 * 1024
    keepalive_seconds: Positive = 10
    shutdown_seconds: PositiveInt = 600
    cors_origins: list[Origin] = []
    slo: Slo = Slo()
    models: Annotated[dict[Name, ModelConfig], BeforeValidator(lambda given: given or {})] = {}
    policy: Policy = Policy()
    # An empty `tenants:` is refused: it would switch off authentication unnoticed.
    tenants: dict[Name, TenantConfig] = Field(default={}, min_length=1)

    @model_validator(mode="after")
    def _refuse_shared_upstream_names(self) -> Self:
        names = [upstream.name for upstream in self.upstreams]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"two upstreams are called {name!r}; give each its own name"
                raise _mistake(message, "upstreams", index, "name")
        return self

    @model_validator(mode="after")
    def _refuse_shared_aliases(self) -> Self:
        owners = {name: name for name in self.models}
        for name, model in self.models.items():
            for alias in model.aliases:
                if (owner := owners.setdefault(alias, name)) != name:
                    message = f"{alias!r} already means the model {owner!r}; remove one of the two"
                    raise _mistake(message, "models", name, "aliases")
        return self

    @model_validator(mode="after")
    def _refuse_shared_keys(self) -> Self:
        owners: dict[Key, str] = {}
        for name, tenant in self.tenants.items():
            for key in tenant.keys:
                if (owner := owners.setdefault(key, name)) != name:
                    message = f"the tenant {owner!r} has the same key; give each its own"
                    raise _mistake(message, "tenants", name, "keys")
        return self
