"""Growth, eviction, the per-field table, and predicting while they happen."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import learning
from clickodds import InvalidInput, Model
from clickodds.model import exports, fields, files
from learning import clicks, learn, new, state, with_field

EVENTS = with_field(clicks(1000, sizes=(5, 20, 5000)), "id", lambda n: f"{n:x}" * 20)


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, len(EVENTS)), max_size=5).map(sorted),
    st.sampled_from([4, 50, 900, 10**6]),
    st.sampled_from(["auto", "plain"]),
)
def test_neither_batching_nor_restarts_change_the_model(tmp_path_factory, cuts, most, rule):
    whole, pieces = (
        learn(new(max_features=most, rule=rule), EVENTS),
        new(max_features=most, rule=rule),
    )
    path = tmp_path_factory.getbasetemp() / "resumed.snapshot"
    for first, stop in zip([0, *cuts], [*cuts, None], strict=True):
        files.save(learn(pieces, EVENTS[first:stop]), path)
        pieces = files.load(path) if first % 2 else pieces
    assert state(pieces) == state(whole)
    assert len(learning.weights(whole)) <= most


def test_one_by_one_is_the_same_as_all_at_once():
    single, batch = Model(max_features=900), Model(max_features=900)
    for event in EVENTS:
        single.learn(**event)
    batch.learn_many(EVENTS)
    assert list(single.weights.items()) == list(batch.weights.items())
    assert single.metrics == batch.metrics


def test_a_signal_survives_a_flood_of_identifiers():
    learner = learn(new(max_features=1000), "1 | ad:good\n0 | ad:bad\n" * 20, "vw")
    draw = random.Random(0)
    learn(learner, "".join(f"{draw.randrange(2)} | id:x{n}\n" for n in range(100_000)), "vw")
    kept = learning.weights(learner)
    assert len(kept) <= 1000
    assert kept["ad=bad"] < 0 < kept["ad=good"]
    assert learner.table.counts[0]["evictions"] == 100_002 - len(kept)
    described = fields.describe(learner.table.fields)
    assert described["id"] == {
        "keys": len(kept) - 2,
        "unknown_share": pytest.approx(1),
        "never_repeats": True,
    }


def test_a_full_table_still_learns_new_keys():
    learner = new(max_features=100)
    for era in range(12):
        learn(learner, "".join(f"{n % 2} | ad:e{era}a{n % 20}\n" for n in range(6000)), "vw")
    low, high = learning.predict(learner, "| ad:e11a0\n| ad:e11a1", "vw")
    assert low < 0.1 < 0.9 < high


def test_long_names_are_evicted_for_their_size():
    learner = learn(
        new(max_features=10_000), "".join(f"1 | {n:08000}\n" for n in range(3000)), "vw"
    )
    assert learner.table.name_bytes < 20e6
    assert f"{2999:08000}" in exports.Weights(learner)


def test_lowering_max_features_evicts_and_refuses_what_no_longer_fits():
    learner = learn(new(), EVENTS)
    (batch,) = learning.read(learner, EVENTS[:1])
    learner.configure(learner.settings.changed({"max_features": 2}))
    assert set(learning.weights(learner)) == {"f0=v0", "f1=v0"}
    with pytest.raises(InvalidInput, match="max_features"):
        learner.learn(batch)


def test_the_per_field_table():
    learner = learn(new(crosses="ad:n"), "1 | ad:a n:0.5 |words x y\n0 | ad:a |words z", "vw")
    assert fields.describe(learner.table.fields) == {
        "words.*": {"keys": 3, "unknown_share": 1, "never_repeats": False},
        "n": {"keys": 2, "unknown_share": 1, "never_repeats": False},
        "ad": {"keys": 1, "unknown_share": 0.5, "never_repeats": False},
        "ad * n": {"keys": 1, "unknown_share": 1, "never_repeats": False},
    }
    asked = fields.new_fields()
    for text in ("| ad:a\n| ad:b", "\n"):
        for batch in learning.read(learner, text, "vw", labelled=False):
            learner.count_unknown(batch, asked)
    assert fields.describe(asked) == {
        "ad": {"keys": 0, "unknown_share": 0.5, "never_repeats": False}
    }


def test_the_per_field_table_counts_every_key_of_many_and_long_fields():
    features = {f"{number:0{200 if number < 5 else 1}}": "v" for number in range(3000)}
    described = fields.describe(learn(new(), {"label": 1, "features": features}).table.fields)
    assert (described["(other)"]["keys"], described["*"]["keys"]) == (2000, 5)
    assert sum(field["keys"] for field in described.values()) == 3000


def test_predicting_changes_nothing():
    learner = learn(new(), EVENTS)
    before = state(learner)
    learning.predict(learner, [{"features": {f"n{n}": 1e30, "f0": n}} for n in range(10_000)])
    assert state(learner) == before


@pytest.mark.parametrize("most", [3000, 10**6], ids=["eviction", "growth"])
def test_other_threads_read_while_it_learns(most):
    learner, done = new(max_features=most), threading.Event()
    learn(learner, "1 | ad:good\n0 | ad:bad\n" * 200, "vw")
    lines = (f"{n % 2} | ad:{'good' if n % 2 else 'bad'} id:x{n:040}\n" for n in range(100_000))
    batches = learning.read(learner, "".join(lines), "vw")

    def watch():
        while True:
            (batch,) = learning.read(learner, "| ad:good\n| ad:bad", "vw", labelled=False)
            good, bad = learner.explain(batch)
            assert bad["probability"] < 0.2 < 0.8 < good["probability"]
            assert list(good["contributions"]) == ["ad=good"]
            assert b"ad=bad" in b"".join(exports.export(learner, "json", prefix="ad"))
            if done.is_set():
                return

    with ThreadPoolExecutor() as pool:
        watchers = [pool.submit(watch) for _ in range(2)]
        try:
            learner.learn_all(batches)
        finally:
            done.set()
    assert [watcher.result() for watcher in watchers] == [None, None]


def test_threads_share_a_model_while_it_is_saved(tmp_path):
    model = Model()

    def work(client):
        for number, event in enumerate(EVENTS[:500]):
            model.learn(**event)
            if number == 50 * client:
                model.save(tmp_path / str(client))
        return Model.load(tmp_path / str(client)).events

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert model.events == 4000


def test_a_value_that_lasts_a_few_events_and_never_returns_is_marked():
    lines = (f"{n % 2} | request:r{n // 4} ad:a{n * n % 211}\n" for n in range(2000))
    learner = learn(new(), "".join(lines), "vw")
    marks = {
        name: use["never_repeats"] for name, use in fields.describe(learner.table.fields).items()
    }
    assert marks == {"request": True, "ad": False}
