"""Where `sat-serve` listens, and whose requests it takes."""

import errno
import ipaddress
import socket
from urllib.parse import urlsplit

from werkzeug import Request
from werkzeug.exceptions import Forbidden

from show_attend_tell.shared.messages import SatError, note


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SatError(
                f"Port {port} is in use, perhaps by another sat-serve. Stop that, or choose "
                "another --port; 0 takes any free one."
            ) from None
        raise SatError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from None
    if not _is_local(host):
        note("Whoever can reach this machine can use the page: it has no password.")
    return listener


def url_of(listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    if ipaddress.ip_address(address).is_unspecified:
        address = "::1" if ":" in address else "127.0.0.1"
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"


def refuse_strangers(request: Request, host: str) -> None:
    """Another site's page can send here in two ways: as itself, or by pointing its name here."""
    name = urlsplit(f"//{request.host}").hostname or ""
    ours = _is_local(name) or name == host.lower()
    if not _is_local(host):
        ours = ours or _address(name) is not None or name == socket.gethostname().lower()
    if not ours:
        raise Forbidden(f"sat-serve does not answer to the name {name!r}. Use its address.")
    if request.origin is not None and request.origin.partition("://")[2] != request.host:
        raise Forbidden("sat-serve does not answer other sites' pages.")


def _is_local(name: str) -> bool:
    address = _address(name)
    return name.lower() == "localhost" if address is None else address.is_loopback


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
