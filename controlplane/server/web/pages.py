"""The dashboard's files. They contain no data, so anyone may have them: the page asks the API for all that it shows."""

import hashlib
from functools import cache
from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).with_name("static")
# Not `mimetypes`, which follows the host's tables: a browser refuses a module of the wrong type.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_pages(app: web.Application) -> None:
    app.router.add_get("/", _page)
    app.router.add_get("/static/{name:.+}", _page)


async def _page(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    if name not in _files():
        raise web.HTTPNotFound
    body, tag = _files()[name]
    headers = _HEADERS | {"ETag": f'"{tag}"'}
    if any(known.value == tag for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=_TYPES[Path(name).suffix], charset="utf-8", headers=headers)


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Return the dashboard's files, each with a tag of its content, since an image's files can have one date in every
    release."""
    paths = (path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    bodies = {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
    return {name: (body, hashlib.sha256(body).hexdigest()[:16]) for name, body in bodies.items()}
