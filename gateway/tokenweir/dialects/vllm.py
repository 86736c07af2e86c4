"""Request fields, in any dialect, that the gateway doesn't leave to clients."""

from collections.abc import Container

from tokenweir.dialects.content import Json
from tokenweir.errors import invalid_request

# Makes vLLM connect to a host and port that the request names.
_NEVER_SENT = "kv_transfer_params"
# These escape metering or reach state that tenants share.
_RESTRICTED = ("background", "conversation", "chat_template", "vllm_xargs", "ec_transfer_params")


def without_unsafe_fields(body: Json) -> Json:
    if _NEVER_SENT not in body:
        return body
    return {field: value for field, value in body.items() if field != _NEVER_SENT}


def refuse_restricted_fields(body: Json, allowed: Container[str]) -> None:
    for field in _RESTRICTED:
        if body.get(field) not in (None, False) and field not in allowed:
            message = f"`{field}` is not allowed; the operator can list it in `allow_fields`."
            raise invalid_request(message, field)
