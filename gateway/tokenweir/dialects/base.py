"""What the gateway needs to know about a dialect."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tokenweir.dialects.content import Json, leaves
from tokenweir.errors import GatewayError, invalid_request


@dataclass(slots=True)
class Usage:
    """Token counts. Zero means that none was reported; `cached_input` is a part of `input`."""

    input: int = 0
    cached_input: int = 0
    output: int = 0


class Ending(Enum):
    WHOLE = auto()
    NONSENSE = auto()
    ERROR = auto()  # the SDKs raise on it
    QUIET_ERROR = auto()  # the SDKs yield it like any other event


@dataclass(slots=True)
class Reading:
    """What one event, or one whole answer, held."""

    text: str = ""
    usage: Usage | None = None
    only_usage: bool = False
    ending: Ending | None = None


class Shape(BaseModel):
    """The request fields that the gateway relies on. All others are the upstream's to judge."""

    model_config = ConfigDict(strict=True)

    model: Annotated[str, Field(min_length=1, max_length=512)]


class Dialect(ABC):
    """Reading an answer that has the wrong form raises one of `MALFORMED`."""

    path: ClassVar[str]
    shape: ClassVar[type[Shape]]
    prompt_fields: ClassVar[tuple[str, ...]]
    output_cap_fields: ClassVar[tuple[str, ...]] = ()
    metered: ClassVar[bool] = True
    request_id_headers: ClassVar[tuple[str, ...]] = ("x-request-id",)

    def check(self, body: Json) -> None:
        try:
            self.shape.model_validate(body)
        except ValidationError as invalid:
            errors = invalid.errors(include_url=False, include_input=False)
            field = str(errors[0]["loc"][0])
            # A field that takes several types has one error for each.
            reasons = dict.fromkeys(error["msg"] for error in errors if error["loc"][0] == field)
            raise invalid_request(f"Invalid `{field}`: {'; or: '.join(reasons)}.", field) from None

    def model(self, body: Json) -> str:
        return str(body["model"])

    def with_model(self, body: Json, name: str) -> Json:
        return body if body["model"] == name else body | {"model": name}

    def streams(self, body: Json) -> bool:
        return body.get("stream") is True and "stream" in self.shape.__pydantic_fields__

    def prompt(self, body: Json) -> Iterator[str | int]:
        return leaves([body.get(field) for field in self.prompt_fields])

    def output_cap(self, body: Json) -> int | None:
        return next(filter(None, map(body.get, self.output_cap_fields)), None)

    def asking_for_usage(self, body: Json) -> Json:
        """A streamed request that makes the upstream report usage; `body` if it does already."""
        return body

    @abstractmethod
    def read_answer(self, answer: Json) -> Reading: ...

    def read_event(self, name: bytes, data: bytes) -> Reading:
        raise ValueError(f"{self.path} has no streamed form")

    @abstractmethod
    def error_body(self, error: GatewayError) -> bytes: ...

    @abstractmethod
    def error_frame(self, error: GatewayError) -> bytes:
        """An event that makes this dialect's SDK raise."""

    @abstractmethod
    def model_entry(self, name: str, listed: Json) -> Json:
        """The entry for `name` in /v1/models, from the upstream's own entry."""

    @abstractmethod
    def model_list(self, entries: list[Json]) -> Json: ...


MALFORMED = (ValueError, TypeError, KeyError, AttributeError)


def count(holder: Any, field: str) -> int:
    """A token count from an upstream, or zero if it gave no believable one."""
    value = holder.get(field) if isinstance(holder, dict) else None
    return value if type(value) is int and 0 < value < 2**53 else 0


def listed(answer: Json, field: str) -> list[Any]:
    if not isinstance(items := answer[field], list):
        raise TypeError(f"{field} is not a list")
    return items
