"""Serve a checkpoint over HTTP, in place of OFT's deploy.py."""

import argparse
import gc
import sys
from dataclasses import replace
from typing import Any

from adp_ros.cli.options import MODEL, add_settings, count, given_settings
from adp_ros.errors import AdpError
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.settings import resolve

MAX_PORT = 65535
IDLE_CONNECTION_S = 75  # This also ends one whose headers never finish.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s; any other needs ADP_TOKEN")
    parser.add_argument("--port", type=int, default=8777, help="default: %(default)s; 0 takes a free one")
    parser.add_argument(
        "--gate",
        help=f"when to prune: {', '.join(GATES.ours)} or FILE.py:Name "
        "(default: off, or guarded with --keep or --pruning)",
    )
    parser.add_argument("--views", type=int, choices=(1, 2), help="for a checkpoint without an action space")
    parser.add_argument(
        "--clients",
        type=count,
        help="how many get pruned calls at one time (default: 4 if the pruning method keeps state, else 256)",
    )
    add_settings(parser, *MODEL, "keep", "pruning")


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = resolve(given_settings(options))
    asks_for_pruning = any(name.startswith(("gate", "keep", "pruning")) for name in settings.stated)
    if not asks_for_pruning:  # OFT's clients expect the official actions.
        settings = replace(settings, gate="off")
    if not 0 <= options.port <= MAX_PORT:
        raise AdpError(f"--port is {options.port}; give a number from 0 to {MAX_PORT}.")

    from aiohttp import web

    from adp_ros.assembly import make_gate
    from adp_ros.web import access

    # A bad gate, port or pruning method fails now, and not after 15 GB have loaded.
    make_gate(settings)
    listener, url = access.listen(options.host, range(options.port, options.port + 1))
    with listener:
        from adp_ros.policy import Policy
        from adp_ros.web.serve.app import make_app
        from adp_ros.web.serve.server import PolicyServer

        PRUNING_METHODS.load(settings.pruning)
        policy = Policy.from_settings(settings)
        app = make_app(PolicyServer(policy, settings, options.clients, options.views))
        gc.freeze()  # Later collections then skip the model's objects, and do not delay a request.
        print(f"Ready on {policy.device}, gate {settings.gate}: {url}/act{access.token_hint()}", file=sys.stderr)
        web.run_app(
            app,
            sock=listener,
            print=None,
            access_log=None,
            shutdown_timeout=2,
            keepalive_timeout=IDLE_CONNECTION_S,
            auto_decompress=False,
        )
    return {"url": url}


def describe(result: dict[str, Any]) -> str:
    return "Stopped."
