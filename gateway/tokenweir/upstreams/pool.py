"""All the upstreams, and which of them gets a request."""

import asyncio
from collections.abc import Mapping

from tokenweir.config.schema import Config
from tokenweir.dialects.content import Json
from tokenweir.errors import GatewayError, model_not_found
from tokenweir.models import Model, ModelNames
from tokenweir.reply import Reply
from tokenweir.upstreams.upstream import Upstream


class Pool:
    def __init__(self, config: Config, names: ModelNames) -> None:
        self._names = names
        self.upstreams = [
            Upstream(upstream, names, anonymous=not config.tenants) for upstream in config.upstreams
        ]

    def choose(self, model: Model) -> Upstream:
        """The least busy of the ready upstreams that have the model."""

        def drawbacks(upstream: Upstream) -> tuple[bool, bool, int]:
            return not _has(upstream, model), not upstream.ready, upstream.in_flight

        willing = [upstream for upstream in self.upstreams if upstream.accepts(model)]
        if not willing:
            raise model_not_found(model.name)
        return min(willing, key=drawbacks)

    def knows(self, model: Model) -> bool:
        return model.configured or any(_has(upstream, model) for upstream in self.upstreams)

    async def list_models(self, headers: Mapping[str, str]) -> dict[str, Json] | Reply:
        """Every name that a client can ask for, with the upstream's own entry where it has one."""
        answers = await asyncio.gather(*(_listing(each, headers) for each in self.upstreams))
        if not any(isinstance(answer, dict) for answer in answers):
            if isinstance(answers[0], GatewayError):
                raise answers[0]
            return answers[0]
        entries: dict[str, Json] = {}
        for upstream, listed in zip(self.upstreams, answers, strict=True):
            if isinstance(listed, dict):
                for name in (*self._names.published, *listed, *sorted(upstream.assigned or ())):
                    model = self._names.resolve(name)
                    if upstream.accepts(model) and not entries.get(name):
                        entries[name] = listed.get(model.upstream_name, {})
        return entries

    async def aclose(self) -> None:
        for upstream in self.upstreams:
            await upstream.transport.close()


def _has(upstream: Upstream, model: Model) -> bool:
    return model.upstream_name in upstream.listed or model.name in (upstream.assigned or ())


async def _listing(
    upstream: Upstream, headers: Mapping[str, str]
) -> dict[str, Json] | Reply | GatewayError:
    try:
        return await upstream.fetch_models(headers)
    except GatewayError as error:
        return error
