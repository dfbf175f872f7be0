"""Ranking, from one call up to a whole shop that learns from its clicks."""

import os
import random
import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

from clickodds import Client, Model
from clickodds.cli.shop import Shop
from servers import eventually

STRETCH, MOST_STRETCHES = 1000, 40
ITEMS = [{"id": name} for name in "abcd"]


def served_and_clicked(client):
    summary = client.summary()
    quality = summary["metrics"]["lifetime"]
    clicks = summary["events"] * (quality["click_rate"] or 0)
    return clicks * (quality["calibration"] or 0), clicks


def stretch(shop, client):
    """The share of the best possible click rate, and the calibration, over some visits."""
    before = served_and_clicked(client)
    _, expected, best = map(sum, zip(*(shop.visit(client) for _ in range(STRETCH)), strict=True))
    served, clicked = (
        now - then for now, then in zip(served_and_clicked(client), before, strict=True)
    )
    share, calibration = expected / best, served / clicked
    print(f"{shop.visits:6} visits: {share:.3f} of the best, calibration {calibration:.3f}")
    return share, calibration


def test_a_shop_nears_the_best_click_rate_and_recovers_when_tastes_shift(serve):
    shop, client = Shop(seed=1), Client(serve(join_window=0.5, fsync="interval").url)

    def gets_there():
        stretches = (stretch(shop, client) for _ in range(MOST_STRETCHES))
        return any(share >= 0.9 and abs(ratio - 1) <= 0.05 for share, ratio in stretches)

    assert gets_there()
    shop.shift_tastes()
    assert stretch(shop, client)[0] < 0.8
    assert gets_there()


def test_position_bias_is_not_credited_to_items(serve_on_either_log):
    """The items are equally good, so whichever leads by luck must not gain from its slot."""
    server = serve_on_either_log(join_window=0.5)
    client, chance = Client(server.url), random.Random(3)
    by_slot = (0.5, 0.15)
    for view in range(1000):
        page = [
            slot["id"] for slot in client.rank(ITEMS[:2], top=2, explore=0.4, impression_id=view)
        ]
        clicked = [id for id, p in zip(page, by_slot, strict=True) if chance.random() < p]
        if clicked:
            client.feedback_many({"impression_id": view, "candidate": id} for id in clicked)
    eventually(lambda: not client.summary()["impressions"]["waiting"])
    scores = [slot["probability"] for slot in client.rank(ITEMS[:2])]
    assert scores == pytest.approx([0.5, 0.5], abs=0.15)
    assert client.weights()["@slot=2"] == pytest.approx(-1.73, abs=0.7)


def test_scores_are_those_of_predict(serve_on_either_log):
    client, shop = Client(serve_on_either_log(join_window=0.2).url), Shop(seed=2)
    for _ in range(100):
        shop.visit(client)
    eventually(lambda: not client.summary()["impressions"]["waiting"])
    assert "@slot=2" in client.weights()
    context, candidates = {"segment": "parent"}, [*shop.candidates, {"id": 7}]
    events = ({"context": context, "features": c.get("features", {"id": "7"})} for c in candidates)
    scores = dict(zip((c["id"] for c in candidates), client.predict_many(events), strict=True))
    ranking = client.rank(candidates, context=context, top=51, impression_id="all")
    assert {slot["id"]: slot["probability"] for slot in ranking} == scores
    assert [slot["probability"] for slot in ranking] == sorted(scores.values(), reverse=True)
    assert {slot["propensity"] for slot in ranking} == {1}
    first = client.rank(candidates, context=context, top=1, explore=0.51)[0]
    assert first["propensity"] == pytest.approx(0.5 if first["id"] == ranking[0]["id"] else 0.01)


def test_propensities_are_how_often_each_page_appears():
    model, draws = Model(), 5000
    model.learn({"id": "c"}, 1)
    pages = Counter(
        tuple((slot["id"], slot["propensity"]) for slot in model.rank(ITEMS, top=2, explore=0.6))
        for _ in range(draws)
    )
    chances = {page: page[0][1] * page[1][1] for page in pages}
    assert len(pages) == 12 and sum(chances.values()) == pytest.approx(1)
    for page, chance in chances.items():
        assert abs(pages[page] - chance * draws) < 6 * (chance * draws) ** 0.5


@pytest.mark.parametrize("ending", ["time", signal.SIGINT, signal.SIGTERM])
def test_the_demo_learns_and_leaves_nothing_behind(tmp_path, processes, ending):
    command = [sys.executable, "-m", "clickodds", "demo", "--port=0"]
    demo = subprocess.Popen(
        command + ["--seconds=2"] * (ending == "time"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    processes.append(demo)
    url = next(found[1] for line in demo.stdout if (found := re.match(r"Dashboard: (\S+)", line)))
    if ending != "time":
        with Client(url) as client:
            eventually(lambda: client.summary()["events"])
        assert list(tmp_path.iterdir())
        demo.send_signal(ending)
    said = demo.stdout.read()
    assert demo.wait() == 0 and "has closed" in said and "Traceback" not in said
    assert ending != "time" or "of the best possible" in said
    assert not list(tmp_path.iterdir())
