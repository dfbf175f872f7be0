"""The kernels against the reference, and how the rules behave on hard streams."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import learning
import reference
from clickodds import InvalidInput, Model
from learning import clicks, with_field

RULES = ["auto", "plain"]
DECIMALS = st.floats(-1e6, 1e6).map(lambda number: float(f"{number:.15g}"))  # Read exactly.
EXTREMES = [0, 1e-300, 1e-30, 1e-9, 1, 1e9, 1e30]


def streams(numbers, weights):
    features = st.dictionaries(st.sampled_from("abcd"), st.sampled_from("xyz") | numbers)
    return st.lists(st.tuples(features, st.integers(0, 1), st.sampled_from(weights)), max_size=25)


def lifetime(events, **settings):
    return learning.learn(learning.new(**settings), events).metrics.lifetime.summary()


@given(
    streams(st.integers(-24, 24).map(lambda n: n / 8), [1, 1, 0, 0.5, 3]),
    st.fixed_dictionaries(
        {"rate": st.floats(0.001, 0.5), "t0": st.floats(0.1, 1e4), "l2": st.floats(0, 0.1)}
    ),
)
def test_plain_matches_the_reference(stream, settings):
    model, twin = Model(rule="plain", **settings), reference.Plain(**settings)
    for features, label, weight in stream:
        expected = twin.learn(features, label, weight)
        assert model.learn(features, label, weight=weight) == pytest.approx(expected)
    assert {"bias": model.bias, **model.weights} == pytest.approx({"bias": 0} | twin.weights)


@given(
    streams(st.integers(-5, 300) | DECIMALS, [1, 1, 1, 0, 0.25, 4, 30]),
    st.fixed_dictionaries({"t0": st.floats(0.1, 10), "l2": st.floats(0, 0.1)}),
)
def test_auto_matches_the_reference(stream, settings):
    model, twin = Model(**settings), reference.Auto(**settings)
    for features, label, weight in stream:
        expected = twin.learn(features, label, weight)
        assert model.learn(features, label, weight=weight) == pytest.approx(expected, abs=1e-4)


def test_the_smallest_number_that_counts_is_not_taken_for_zero():
    model = Model()
    model.learn({"a": 1e-30, "b": 9e-31}, 1)
    assert {"a", "b=0"} < model.weights.keys()


@pytest.mark.parametrize("weight", [1, 300])
def test_auto_matches_the_reference_on_a_long_stream_with_fleeting_fields(weight):
    events = with_field(clicks(1200), "second", lambda n: 1_700_000_000 + n // 3)
    events = with_field(events, "user", lambda n: f"u{n % 300}")
    model, twin = Model(), reference.Auto()
    for event in events:
        expected = twin.learn(**event, weight=weight)
        assert model.learn(**event, weight=weight) == pytest.approx(expected, abs=1e-4)


@given(
    streams(st.sampled_from([*EXTREMES, -1e30, -1]), EXTREMES),
    st.sampled_from([{}, {"l2": 0.5}, {"rule": "plain"}, {"rule": "plain", "rate": 1e6, "l2": 0}]),
    st.sampled_from([1e-9, 1, 1e30]),
)
def test_extremes_leave_a_finite_model_that_loads(tmp_path_factory, stream, settings, t0):
    model = Model(**settings, t0=t0, crosses="*:*")
    for features, label, weight in stream:
        assert 0 < model.learn(features, label, weight=weight) < 1
    assert all(map(math.isfinite, [model.bias, *model.weights.values()]))
    path = tmp_path_factory.getbasetemp() / "extreme.snapshot"
    model.save(path)
    assert Model.load(path).weights == model.weights


@pytest.mark.parametrize("rule", RULES)
def test_tiny_values_and_weights_stay_finite(rule):
    model = Model(rule=rule)
    for value, weight in [(1e-200, 1), (1, 1), (1, 1e-300), (1, 1)]:
        model.learn({"x": value}, 1, weight=weight)
    assert 0.5 < model.predict({"x": 1}) < 1


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_saturated_model_still_moves(tmp_path, rule, sign):
    (tmp_path / "model").write_text(f"bias : 0\nx : {1000 * sign}\n@rule={rule} : 1\n")
    model = Model.load(tmp_path / "model")
    assert 0 < model.learn({"x": 1}, -sign) < 1
    assert model.metrics["lifetime"]["log_loss"] == pytest.approx(35, abs=0.1)
    assert sign * model.weights["x"] < 1000


def priced(count, unit=1):
    draw = random.Random(0)
    prices = [round(draw.uniform(50, 150), 2) for _ in range(count)]
    return [
        {
            "label": draw.random() < reference.sigmoid((100 - price) / 20),
            "features": {"price": round(price * unit, 2)},
        }
        for price in prices
    ]


def test_units_do_not_matter():
    euros, cents = lifetime(priced(5000)), lifetime(priced(5000, 100))
    assert euros["log_loss"] == pytest.approx(cents["log_loss"], rel=0.02)
    assert max(euros["normalized_entropy"], cents["normalized_entropy"]) < 0.85


@pytest.mark.parametrize("at", [0, 1000])
def test_an_outlier_leaves_the_field_working(at):
    events = priced(5000)
    clean = lifetime(events)["log_loss"]
    events[at]["features"]["price"] = 1e9
    assert lifetime(events)["log_loss"] < 1.02 * clean


@pytest.mark.parametrize("history", [0, 2000])
def test_a_heavy_event_is_near_its_repeats(history):
    heavy, repeated, event = Model(), Model(), {"label": 0, "features": {"f0": "v0", "ad": "new"}}
    for model in (heavy, repeated):
        model.learn_many(clicks(history))
    before = heavy.learn(**event, weight=1000)
    repeated.learn_many([event] * 1000)
    once, often = (model.predict(event["features"]) for model in (heavy, repeated))
    assert often / 2 < once < before / 10


def test_downsampling_is_undone_by_weights():
    draw = random.Random(0)
    labels = [
        label for _ in range(200_000) if (label := draw.random() < 0.01) or draw.random() < 0.1
    ]
    events = [{"label": label, "weight": 1 if label else 10} for label in labels]
    metrics = lifetime(
        with_field([e | {"features": {}} for e in events], "ad", lambda n: f"a{n % 9}")
    )
    assert metrics["click_rate"] == pytest.approx(0.01, rel=0.1)
    assert metrics["calibration"] == pytest.approx(1, abs=0.05)


@pytest.fixture(scope="module", params=[-1.5, -3.6], ids=["common clicks", "rare clicks"])
def stream(request):
    events = clicks(40_000, request.param, sizes=(5, 20, 100, 1000, 3000))
    return events, learning.learn(learning.new(), events)


@pytest.mark.parametrize(("low", "high"), [(100, 100), (1000, 1000), (100, 1000)])
def test_heavy_streams_calibrate(stream, low, high):
    draw = random.Random(0)
    metrics = lifetime([event | {"weight": draw.uniform(low, high)} for event in stream[0]])
    assert metrics["calibration"] == pytest.approx(1, abs=0.03)
    assert metrics["normalized_entropy"] < 1


USELESS = {
    "unique id": lambda n: f"{n * 0x9E3779B97F4A7C15 % 2**64:x}",
    "unique number": lambda n: n * 0x9E3779B97F4A7C15 % 2**64,
    "milliseconds": lambda n: 1_700_000_000_000 + 37 * n,
    "seconds": lambda n: 1_700_000_000 + n // 3,
    "seconds out of order": lambda n: 1_700_000_000 + n // 30 + n % 3,
    "time as text": lambda n: f"12:{n // 180:02}:{n // 3 % 60:02}",
}


@pytest.mark.parametrize("kind", USELESS)
def test_a_useless_field_costs_little_and_keeps_useful_keys_in(stream, kind):
    events, clean = stream
    noisy = learning.new(max_features=int(clean.table.size * 1.25))
    learning.learn(noisy, with_field(events, "useless", USELESS[kind]))
    before, after = (model.metrics.lifetime.summary()["log_loss"] for model in (clean, noisy))
    assert after < 1.005 * before
    assert learning.weights(clean).keys() <= learning.weights(noisy).keys()


def test_a_field_whose_values_return_late_is_learned():
    model = Model()
    model.learn_many({"label": n % 2, "features": {"user": f"u{n % 500}"}} for n in range(20_000))
    assert model.predict({"user": "u400"}) < 0.2 < 0.8 < model.predict({"user": "u401"})


@pytest.mark.parametrize(
    ("file", "most"), [("a9a.libsvm", 0.334), ("ipinyou.libsvm", 0.0545), ("rcv1.vw", 0.382)]
)
def test_loss_on_real_sparse_data(data, file, most):
    learner = learning.learn(learning.new(), (data / file).read_bytes(), file.split(".")[1])
    assert learner.metrics.lifetime.summary()["log_loss"] <= most


def test_criteo_as_it_is_weighted_and_with_a_timestamp(data):
    lines = []
    for row in (data / "criteo.tsv").read_text().splitlines():
        label, *cells = row.split("\t")
        lines.append((label, " ".join(f"c{at}:{cell}" for at, cell in enumerate(cells))))

    def run(header="", field=""):
        text = "\n".join(
            f"{label} {header} | {cells} {field.format(1_700_000_000 + number // 30)}"
            for number, (label, cells) in enumerate(lines)
        )
        return learning.learn(learning.new(), text, "vw").metrics.lifetime.summary()

    clean = run()["log_loss"]
    assert clean <= 0.491
    assert run(field="time:{}")["log_loss"] < 1.005 * clean
    assert run(header="1000")["calibration"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"rule": "plain", "rate": 0},
        {"rule": "plain", "rate": -1},
        {"rule": "plain", "rate": math.nan},
        {"rate": 0.1},
        {"t0": 0},
        {"l2": 3},
        {"max_features": 0},
        {"crosses": "country"},
        {"rule": "adam"},
        {"learning_rate": 1},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InvalidInput, match=f"^{list(settings)[-1]}: "):
        Model(**settings)
