"""vLLM's own request fields that the gateway doesn't leave to clients, in any dialect."""

import hmac

from pydantic_core import to_json

from tokenweir.dialects.content import Json

# Makes vLLM connect to a host and port that the request names.
_NEVER_SENT = "kv_transfer_params"


def without_unsafe_fields(body: Json) -> Json:
    if _NEVER_SENT not in body:
        return body
    return {field: value for field, value in body.items() if field != _NEVER_SENT}


def with_cache_salt(body: Json, secret: str, tenant: str) -> Json:
    """Prefixes are shared only under one salt. A client's own can only narrow the tenant's."""
    scope = to_json([tenant, body.get("cache_salt")])
    return body | {"cache_salt": hmac.digest(secret.encode(), scope, "sha256").hex()}
