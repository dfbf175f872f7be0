"""`Model` and the clients, against River in process and against httpx calling a peer."""

import asyncio

import httpx

from benchmarks import peers, shapes
from benchmarks.harness import Comparison, median, peer, serving, timed
from clickodds import AsyncClient, Client, Model


def rate(make, work, items):
    def once():
        subject = make()
        return len(items) / timed(lambda: [work(subject, item) for item in items])

    return median(once)


def in_process(run):
    events = shapes.dicts(shapes.categorical, run.sized(300_000))
    pairs = [(event["features"], event["label"]) for event in events]
    encoded = [(peers.one_hot(features), bool(label)) for features, label in pairs]
    model, river = Model(), peers.River().model
    model.learn_many(events)
    for pair in encoded:
        river.learn_one(*pair)
    learn_one = rate(lambda: peers.River().model, lambda m, pair: m.learn_one(*pair), encoded)
    ours = rate(Model, lambda m, pair: m.learn(*pair), pairs)
    yield Comparison("`Model.learn`, one dict", ours, "River `learn_one`", learn_one)
    theirs = rate(lambda: river, lambda m, pair: m.predict_proba_one(pair[0]), encoded)
    ours = rate(lambda: model, lambda m, pair: m.predict(pair[0]), pairs)
    yield Comparison("`Model.predict`, one dict", ours, "River `predict_proba_one`", theirs)
    ours = len(events) * rate(Model, Model.learn_many, [events])
    yield Comparison("`Model.learn_many`, dicts", ours, "River `learn_one`", learn_one)
    tables = [shapes.table(*block) for block in shapes.blocks(shapes.categorical, len(events))]
    ours = len(events) / len(tables) * rate(Model, Model.learn_many, tables)
    yield Comparison("`Model.learn_many`, Arrow", ours, "River `learn_one`", learn_one)


def clients(run):
    events = shapes.dicts(shapes.categorical, run.sized(200_000))
    few, name = events[: run.sized(3000)], "httpx to VW behind FastAPI"
    with peer("vw") as url, httpx.Client(base_url=url) as http:
        theirs = rate(lambda: http, lambda c, event: c.post("/learn", json=event).json(), few)
    with serving(run) as server, Client(server.url) as client:
        ours = rate(lambda: client, lambda c, e: c.learn(e["features"], e["label"]), few)
        yield Comparison("`Client.learn`, one at a time", ours, name, theirs)

        async def one_at_a_time():
            async with AsyncClient(server.url) as client:
                for event in few:
                    await client.learn(event["features"], event["label"])

        ours = len(few) / median(lambda: timed(asyncio.run, one_at_a_time()))
        yield Comparison("`AsyncClient.learn`, one at a time", ours, name, theirs)
        batches = [events[at : at + 1000] for at in range(0, len(events), 1000)]
        ours = 1000 * rate(lambda: client, Client.learn_many, batches)
        yield Comparison("`Client.learn_many`, 1,000 at a time", ours, name, theirs)


def measure(run):
    yield from in_process(run)
    yield from clients(run)
