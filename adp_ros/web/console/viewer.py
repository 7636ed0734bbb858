"""`adp dataset view`: the review page alone, without a robot or ROS."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web

from adp_ros.datasets.catalogue import Catalogue
from adp_ros.errors import AdpError
from adp_ros.processes import background_pool, end_pools
from adp_ros.settings import resolve
from adp_ros.web import access
from adp_ros.web.console.document import page_handler
from adp_ros.web.console.review import ReviewRoutes

MAX_BODY_BYTES = 8192
CLOSE_S = 1.0


def serve(catalogue: Catalogue, console: str) -> dict[str, Any]:
    """Until Ctrl-C. `console` is as the setting of that name."""
    address = resolve({"console": console}).console_address
    if address is None:
        raise AdpError("The page needs an address. Give --console a HOST, a PORT or HOST:PORT, or leave it out.")
    listener, url = access.listen(*address)
    # A LeRobot reader is too large to send to another process.
    processes = background_pool()
    pool = processes if catalogue.is_ours else ThreadPoolExecutor(1)
    app = web.Application(middlewares=[access.guard()], client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/", page_handler("viewer.html", ["common.js", "player.js", "review.js"]))
    ReviewRoutes(lambda: catalogue, pool).add_to(app)
    print(f"Open {url}/{access.token_hint()} to review the episodes. Ctrl-C ends this.", file=sys.stderr, flush=True)
    try:
        web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=CLOSE_S)
    finally:
        end_pools(processes)
    return {"done": ["Every edit is saved."]}
