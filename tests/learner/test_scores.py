"""Metrics, explanations and rankings."""

from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

import learning
from clickodds import InvalidInput, Model
from clickodds.model import ranking
from learning import clicks, learn, new, with_field


@pytest.mark.parametrize(("span", "first"), [("lifetime", 0), ("recent", 10_000)])
def test_metrics_match_scikit_learn(span, first):
    model, events = Model(), clicks(25_000, bias=-0.5)
    w = np.random.default_rng(0).choice([0, 0.5, 1, 4], len(events))
    p = np.array([model.learn(**e, weight=x) for e, x in zip(events, w.tolist(), strict=True)])
    y, p, w = np.array([event["label"] for event in events])[first:], p[first:], w[first:]
    loss, rate = metrics.log_loss(y, p, sample_weight=w), np.average(y, weights=w)
    base = metrics.log_loss(y, np.full(len(y), rate), sample_weight=w)
    assert model.metrics[span] == {
        "log_loss": pytest.approx(loss),
        "normalized_entropy": pytest.approx(loss / base),
        "auc": pytest.approx(metrics.roc_auc_score(y, p, sample_weight=w), abs=1e-3),
        "calibration": pytest.approx(np.average(p, weights=w) / rate),
        "click_rate": pytest.approx(rate),
        "accuracy": pytest.approx(metrics.accuracy_score(y, p > 0.5, sample_weight=w)),
        "rmse": pytest.approx(metrics.root_mean_squared_error(y, p, sample_weight=w)),
    }


def test_undefined_metrics_are_none():
    model = Model()
    assert set(model.metrics["recent"].values()) == {None}
    assert model.learn_many([]) == {"learned": 0, "events": 0, "log_loss": None}
    model.learn({}, 0)
    undefined = {name for name, value in model.metrics["lifetime"].items() if value is None}
    assert undefined == {"auc", "calibration", "normalized_entropy"}


def test_the_calibration_curve_follows_the_diagonal():
    curve = learn(new(), clicks(20_000)).metrics.lifetime.calibration_curve(5)
    assert sum(point["weight"] for point in curve) == 20_000
    observed = [point["observed"] for point in curve]
    assert [point["predicted"] for point in curve] == pytest.approx(observed, abs=0.03)


@pytest.mark.parametrize("rule", ["auto", "plain"])
@pytest.mark.parametrize("weight", [1, 1e9], ids=["ordinary", "saturated"])
def test_explanations_add_up(rule, weight):
    events = [e | {"context": {"hour": 2}} for e in with_field(clicks(400), "x", lambda n: n / 99)]
    learner = learn(new(rule=rule), [*events[:300], events[300] | {"weight": weight}])
    (batch,) = learning.read(learner, events[300:], labelled=False)
    explained = list(learner.explain(batch))
    assert [one["probability"] for one in explained] == learning.predict(learner, events[300:])
    for one in explained:
        shares = list(one["contributions"].values())
        assert one["bias"] + sum(shares) == pytest.approx(one["margin"])
        assert shares == sorted(shares, key=abs, reverse=True)


@pytest.fixture(scope="module")
def model():
    model = Model()
    for number, event in enumerate(clicks(2000)):
        model.learn(**event, context={"city": f"c{number % 3}", "age": number % 50})
        model.learn({"id": "abc"[number % 3]}, number % 30 < 10 * (number % 3))
    return model


def test_rank_scores_are_predictions(model):
    context = {"city": "c1", "age": 30}
    features = [event["features"] for event in clicks(9000, seed=1)]
    candidates = [{"id": number, "features": own} for number, own in enumerate(features)]
    expected = model.predict_many({"context": context, "features": own} for own in features)
    ranked = model.rank(candidates, context=context)
    assert [slot["probability"] for slot in ranked] == sorted(expected, reverse=True)
    assert all(slot["probability"] == expected[slot["id"]] for slot in ranked)
    assert {slot["propensity"] for slot in ranked} == {1}
    assert model.rank(candidates, context=context, top=3) == ranked[:3]
    assert model.rank([]) == []


def test_an_id_alone_is_the_feature(model):
    assert model.rank([{"id": "b"}])[0]["probability"] == model.predict({"id": "b"})


def test_propensities_are_the_chances_of_each_ranking(model):
    ranking._random.seed(0)
    counts, draws = Counter(), 6000
    for _ in range(draws):
        slots = model.rank([{"id": name} for name in "abc"], top=2, explore=0.6)
        counts[slots[0]["id"], slots[1]["id"], slots[0]["propensity"] * slots[1]["propensity"]] += 1
    assert sum(chance for *_, chance in counts) == pytest.approx(1)
    for (*_, chance), count in counts.items():
        assert count / draws == pytest.approx(chance, abs=0.02)


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([{"id": 1}, {"id": "1"}], {}, "candidate 1, field 'id': candidate 0 has this id"),
        ([{"id": 1}, {"id": 2, "features": {"x": 1e99}}], {}, "candidate 1, field 'x'"),
        ([{"id": 1}, {"id": 2, "feature": {}}], {}, "candidate 1.*nearest known one is 'features'"),
        ([{"id": 1}], {"context": {"x": 1e99}}, "field 'context.x'"),
        ([{"id": 1}], {"explore": 2}, "field 'explore'"),
        ([{"id": 1}], {"top": 0}, "field 'top'"),
    ],
)
def test_a_bad_ranking_request_is_named(model, candidates, options, message):
    with pytest.raises(InvalidInput, match=f"^{message}"):
        model.rank(candidates, **options)
