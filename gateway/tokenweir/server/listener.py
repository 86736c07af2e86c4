"""The listening socket."""

import errno
import os
import resource
import socket
from contextlib import suppress

from tokenweir.errors import SetupError

BACKLOG = 4096
_OPEN_FILES = 65_536
# A client that has vanished, or takes nothing for this long, would hold its upstream for ever.
_DEAF_CLIENT_MILLISECONDS = 600_000


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"port {port} on {host} is already in use; choose another with --port"
        else:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
            message = f"cannot listen on {host} port {port} ({reason}); check --host and --port"
        raise SetupError(message) from None
    # Accepted connections inherit these.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAF_CLIENT_MILLISECONDS)
    return listener


def allow_many_connections() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError):  # macOS has a lower ceiling than it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
