"""`clickodds demo`."""

import math
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from clickodds.settings import ServerSettings, validated

JOIN_WINDOW = 1.0
VISITS_A_SECOND = 250
REPORT_SECONDS = 3
REPORTS_A_SEASON = 15


def demo(
    *, port: int = 8000, seconds: Annotated[float | None, Parameter(validator=Number(gt=0))] = None
) -> None:
    """Watch a throwaway server learn what the viewers of a simulated shop like.

    Args:
        port: Where the dashboard is; 0 picks a free one.
        seconds: How long the shop stays open. Default: until Ctrl-C.
    """
    print("Starting; the first time, the kernels take half a minute to compile.", flush=True)
    from clickodds.server.run import run

    closed = threading.Event()
    trade: list[Future[None]] = []

    def stop_server(_: object) -> None:
        if not closed.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    def open_shop(url: str) -> None:
        trade.append(pool.submit(_trade, url, seconds or math.inf, closed))
        trade[0].add_done_callback(stop_server)

    with (
        tempfile.TemporaryDirectory(prefix="clickodds-demo-") as folder,
        ThreadPoolExecutor(1) as pool,
    ):
        given = {"port": port, "data_dir": Path(folder), "join_window": JOIN_WINDOW}
        try:
            run(validated(ServerSettings, given | {"fsync": "interval"}), open_shop)
        finally:
            closed.set()
    for finished in trade:
        finished.result()
    print("The shop has closed, and its model is deleted.")


def _trade(url: str, seconds: float, closed: threading.Event) -> None:
    import httpx

    from clickodds.cli.shop import ITEMS, LOOKED_AT, Shop, Visit
    from clickodds.client import Client
    from clickodds.errors import Unavailable

    shop, end = Shop(), time.monotonic() + seconds
    print(f"Dashboard: {url}  (Ctrl-C ends the demo)", flush=True)
    print(f"A shop shows {len(LOOKED_AT)} of {ITEMS} items, and reports only the clicks.")
    # Its own transport keeps the client from any proxy that the environment names.
    with Client(url, retries=0, transport=httpx.HTTPTransport()) as client:
        reports = 0
        while (now := time.monotonic()) < end:
            if reports % REPORTS_A_SEASON == 0:
                if reports:
                    shop.shift_tastes()
                likes = ", ".join(f"{who}s like {liked[0]}" for who, liked in shop.tastes.items())
                print(f"\n{'Tastes shift: now' if reports else 'Unknown to the model,'} {likes}.")
            visits: list[Visit] = []
            while not visits or time.monotonic() < min(now + REPORT_SECONDS, end):
                try:
                    visits.append(shop.visit(client))
                except Unavailable:
                    if closed.wait(15):  # The server was told to stop, and went first.
                        return
                    raise
                if closed.wait(now + len(visits) / VISITS_A_SECOND - time.monotonic()):
                    return
            clicks, expected, best = map(sum, zip(*visits, strict=True))
            rate, share = clicks / len(visits) / len(LOOKED_AT), expected / best
            bar = ("#" * round(share * 20)).ljust(20, ".")
            line = f"{shop.visits:>8,} visits   click rate {rate:5.1%}   {bar} {share:4.0%}"
            print(f"{line} of the best possible", flush=True)
            reports += 1
