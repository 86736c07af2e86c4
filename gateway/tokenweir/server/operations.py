"""Routes for orchestrators and Prometheus."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tokenweir.dialects import CHAT
from tokenweir.errors import GatewayError

# Kubernetes gives a probe one second.
_READINESS_CHECK_SECONDS = 0.5

router = APIRouter()


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz() -> Response:
    return JSONResponse({"status": "ok"})


@router.api_route("/readyz", methods=["GET", "HEAD"])
async def readyz(request: Request) -> Response:
    await request.state.health.refresh(_READINESS_CHECK_SECONDS)
    upstreams = {each.name: each.ready for each in request.state.pipeline.pool.upstreams}
    ready = any(upstreams.values())
    report = {"status": "ok" if ready else "unavailable", "upstreams": upstreams}
    return JSONResponse(report, 200 if ready else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    peer = request.client.host if request.client else ""
    try:
        request.state.pipeline.keys.admit_scraper(request.headers, peer)
    except GatewayError as error:
        return Response(CHAT.error_body(error), error.status, error.headers, "application/json")
    exposition = await asyncio.to_thread(request.state.metrics.exposition)
    return Response(exposition, media_type=CONTENT_TYPE_PLAIN_0_0_4)
