"""A page as one document, so that one token opens it, with a policy that lets it run nothing else."""

import base64
import hashlib
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

FOLDER = Path(__file__).parent
STYLES = ["page.css", "review.css"]
REVIEW_PLACE = "<!-- review.html -->"


def page_handler(html: str, scripts: list[str]) -> Handler:
    page = _read([html]).replace(REVIEW_PLACE, _read(["review.html"]))
    directives = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, names in (("style", STYLES), ("script", scripts)):
        text = _read(names)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        directives.append(f"{tag}-src 'sha256-{digest}'")
    headers = {"Content-Security-Policy": "; ".join(directives)}

    async def index(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html", headers=headers)

    return index


def _read(names: list[str]) -> str:
    return "\n".join((FOLDER / name).read_text(encoding="utf-8") for name in names)
