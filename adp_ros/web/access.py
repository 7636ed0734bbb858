"""Who may use our servers: programs on this machine or with the token, and in a browser only our own page."""

import hmac
import ipaddress
import os
import socket
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from adp_ros.errors import AdpError

TOKEN = "ADP_TOKEN"  # in the environment, which no log, parameter or bag sees
MIN_TOKEN_CHARACTERS = 16
WILDCARD_ADDRESSES = ("0.0.0.0", "::")
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def listen(host: str, ports: range) -> tuple[socket.socket, str]:
    """A socket on the first of these ports that is free, and its URL."""
    if not _is_loopback(host) and len(os.environ.get(TOKEN, "")) < MIN_TOKEN_CHARACTERS:
        raise AdpError(
            f"Other machines can reach {host}, so it needs a token of {MIN_TOKEN_CHARACTERS} characters or more: "
            f"export {TOKEN}=$(openssl rand -hex 16). Or stay on 127.0.0.1, and use an SSH tunnel."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            failure = error
        else:
            bound_port = listener.getsockname()[1]
            return listener, f"http://{_host_in_url(host)}:{bound_port}"
    raise AdpError(f"Cannot listen on {host}, port {ports[0]}: {failure.strerror}. Choose another address or port.")


def _host_in_url(host: str) -> str:
    if host in WILDCARD_ADDRESSES:
        return socket.gethostname()
    if ":" in host:
        return f"[{host}]"
    return host


def token_hint() -> str:
    """What follows a printed URL."""
    return f"?token=${TOKEN}" if os.environ.get(TOKEN) else ""


def guard() -> Middleware:
    token = os.environ.get(TOKEN, "")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _check_site(request)
            if token:
                _check_token(request, token)
            else:
                _check_host(request)
            response = await handler(request)
        except web.HTTPError as error:
            response = web.json_response({"error": error.text}, status=error.status)
        except AdpError as error:
            response = web.json_response({"error": str(error)}, status=400)
        if not response.prepared:
            response.headers.update(HEADERS)
        return response

    return check


def _check_site(request: web.Request) -> None:
    """A browser says which page is asking. Even a link is refused: a pop-up would get the keys that are being held."""
    headers = request.headers
    is_foreign = "Origin" in headers and headers["Origin"].partition("://")[2] != request.host
    if is_foreign or headers.get("Sec-Fetch-Site") in ("same-site", "cross-site"):
        raise web.HTTPForbidden(text="Another site's page may not use this server. Type its address instead.")


def _check_token(request: web.Request, token: str) -> None:
    given = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
    if not hmac.compare_digest(_comparable(given), _comparable(token)):
        cause = "The token is wrong. " if given else ""
        cure = f"Add ?token= with the server's {TOKEN} to the URL, or send it as a Bearer."
        raise web.HTTPUnauthorized(text=cause + cure)


def _comparable(token: str) -> bytes:
    """A base64 token has plus signs, and pasted into a URL they arrive as spaces."""
    return token.replace("+", " ").encode(errors="replace")


def _check_host(request: web.Request) -> None:
    """A site can point its own name at 127.0.0.1, and the browser then takes us for that site."""
    try:
        name = urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        name = ""
    if name in WILDCARD_ADDRESSES and _is_from_a_program(request):  # OFT's client posts to 0.0.0.0 by default
        return
    if not _is_loopback(name):
        raise web.HTTPForbidden(text=f"Without {TOKEN} set, this server answers only to localhost and 127.0.0.1.")


def _is_from_a_program(request: web.Request) -> bool:
    """A browser sends Origin with every POST. Its GET to 0.0.0.0 has neither that nor Sec-Fetch-Site to tell it by."""
    return request.method == "POST" and "Origin" not in request.headers


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
