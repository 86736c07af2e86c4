"""A request's way through the gateway."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from pydantic_core import to_json

from tokenweir.auth import Keys
from tokenweir.config.schema import Config
from tokenweir.dialects.base import Dialect
from tokenweir.errors import GatewayError, model_not_found, shutting_down
from tokenweir.models import ModelNames
from tokenweir.relay.call import Call
from tokenweir.relay.client import Client
from tokenweir.reply import Reply
from tokenweir.request import parse_request, prepare
from tokenweir.telemetry.record import Record
from tokenweir.telemetry.recorder import Recorder
from tokenweir.upstreams.pool import Pool

logger = logging.getLogger(__name__)

Handler = Callable[["Pipeline", Client, Dialect, Record], Awaitable[Reply]]


class Pipeline:
    def __init__(self, config: Config, recorder: Recorder) -> None:
        self._config = config
        self._recorder = recorder
        self._names = ModelNames(config.models)
        self.keys = Keys(config, self._names)
        self.pool = Pool(config, self._names)

    async def relay(self, client: Client, dialect: Dialect, record: Record) -> Reply:
        """The stages, in order. Any of them may raise a GatewayError."""
        with record.stage("authenticate"):
            tenant = self.keys.authenticate(client.headers)
            record.tenant = tenant.name

        raw = await client.read_body(self._config.max_body_bytes)
        with record.stage("parse"):
            request = parse_request(dialect, tenant, raw, client.headers, client.query, self._names)
            outgoing = prepare(request)

        with record.stage("route"):
            upstream = self.pool.choose(request.model)
            client.reply_headers["x-tokenweir-upstream"] = upstream.name
            self._recorder.routed(record, request, upstream.name, self.pool.knows(request.model))

        async with client.attended(self._config.keepalive_seconds if request.stream else None):
            return await Call(request, outgoing, upstream, record).run(client)

    async def serve(self, handler: Handler, client: Client, dialect: Dialect, route: str) -> None:
        """However `handler` ends, the request is settled once, before its last bytes go out."""
        record = self._recorder.begin(route)
        client.reply_headers |= dict.fromkeys(dialect.request_id_headers, record.request_id)
        try:
            reply = await handler(self, client, dialect, record)
        except (Exception, asyncio.CancelledError) as raised:
            error = _as_gateway_error(raised, record)
            body = dialect.error_frame(error) if client.streaming else dialect.error_body(error)
            reply = Reply(error.status, body, error.headers, error.code)
        await self._recorder.finish(record, reply)
        await client.end(reply)

    async def models(self, client: Client, dialect: Dialect, record: Record) -> Reply:
        tenant = self.keys.authenticate(client.headers)
        record.tenant = tenant.name
        async with client.attended():
            listed = await self.pool.list_models(client.headers)
        if isinstance(listed, Reply):
            return listed
        usable = {
            name: dialect.model_entry(name, entry)
            for name, entry in listed.items()
            if tenant.may_use(self._names.resolve(name))
        }
        wanted = client.path.removeprefix("/v1/models").removeprefix("/")
        if not wanted:
            return Reply(200, to_json(dialect.model_list(list(usable.values()))))
        if entry := usable.get(wanted) or usable.get(self._names.resolve(wanted).name):
            return Reply(200, to_json(entry | {"id": wanted}))
        raise model_not_found(wanted)


def _as_gateway_error(raised: BaseException, record: Record) -> GatewayError:
    if isinstance(raised, GatewayError):
        return raised
    if isinstance(raised, asyncio.CancelledError):  # only a shutdown out of patience cancels
        return shutting_down()
    logger.error("Request %s failed", record.request_id, exc_info=raised)
    return GatewayError(500, "internal_error", "The gateway failed; its log has the details.")
