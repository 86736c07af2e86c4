"""A request as it came, and as it goes upstream."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from tokenweir.auth import Tenant
from tokenweir.dialects.base import Dialect
from tokenweir.dialects.content import Json
from tokenweir.dialects.restricted import refuse_restricted_fields, without_unsafe_fields
from tokenweir.errors import invalid_request, model_not_found
from tokenweir.models import Model, ModelNames


@dataclass(frozen=True, slots=True)
class Request:
    """Never changed: a stage that alters the body makes a new one."""

    dialect: Dialect
    tenant: Tenant
    model: Model
    stream: bool
    body: Json
    raw: bytes
    headers: Mapping[str, str]
    query: str


@dataclass(frozen=True, slots=True)
class Outgoing:
    """What one upstream is sent for a request."""

    body: Json
    payload: bytes
    hide_usage: bool


def parse_request(
    dialect: Dialect,
    tenant: Tenant,
    raw: bytes,
    headers: Mapping[str, str],
    query: str,
    names: ModelNames,
) -> Request:
    raw = raw.removeprefix(codecs.BOM_UTF8)
    body = _json_object(raw)
    dialect.check(body)
    if not tenant.anonymous:
        refuse_restricted_fields(body, tenant.policy.allow_fields)
    model = names.resolve(dialect.model(body))
    if not tenant.may_use(model):
        raise model_not_found(dialect.model(body))
    stream = dialect.streams(body)
    return Request(dialect, tenant, model, stream, body, raw, headers, query)


def prepare(request: Request) -> Outgoing:
    dialect = request.dialect
    named = dialect.with_model(without_unsafe_fields(request.body), request.model.upstream_name)
    body = dialect.asking_for_usage(named) if request.stream else named
    payload = request.raw if body is request.body else to_json(body)
    return Outgoing(body, payload, hide_usage=body is not named)


def _json_object(raw: bytes) -> Json:
    try:
        body = from_json(raw, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        reason = str(error).replace("recursion limit exceeded", "nested over 200 levels deep")
        raise invalid_request(f"The request body is not valid JSON: {reason}.") from None
    if not isinstance(body, dict):
        raise invalid_request("The request body must be a JSON object.")
    return body
