"""Keeps other sites out. Any page that the user has open can send requests to a local port."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Another name that leads here is a site that has pointed its own at this machine.
HOSTS = "127.0.0.1", "localhost", "[::1]"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # Or else the browser would keep the pictures on its disk.
}


def same_origin_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_refused = scope["type"] == "http" and _is_foreign(Headers(scope=scope), scope["path"])
        refusal = JSONResponse({"detail": "Requests from other sites are refused."}, 403)
        await (refusal if is_refused else app)(scope, receive, with_headers)

    return guarded


def _is_foreign(headers: Headers, path: str) -> bool:
    """A script sends neither header. A link to the page itself may come from anywhere."""
    own = f"http://{headers.get('host')}"
    is_elsewhere = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    return headers.get("origin", own) != own or (is_elsewhere and path != "/")
