"""What an event means: its keys, their printed names, and what is refused."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import learning
from clickodds import InvalidInput, Model

AWKWARD = st.text("ab.=~@*\\ x0:\n\u2028\x85é😀", max_size=4) | st.sampled_from(["bias", " * "])
SCALARS = AWKWARD | st.integers(-9, 10**20) | st.floats(-1e9, 1e9) | st.booleans() | st.none()
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=6,
)
FEATURES = st.dictionaries(AWKWARD | st.just("context"), VALUES, max_size=4)


def names(features, context=None, **settings):
    model = Model(**settings)
    model.learn(features, 1, context=context)
    return set(model.weights)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"ad": "a17", "gone": None}, {"ad=a17"}),
        (
            {"seller": {"verified": True, "new": False}},
            {"seller.verified=true", "seller.new=false"},
        ),
        ({"tags": ["shoes", 7, None, ["sale"]]}, {"tags=shoes", "tags=7", "tags=sale"}),
        (["a", "b"], {"a", "b"}),
        ({"a": "b=c", "a=b": "c"}, {"a=b=c", r"a\=b=c"}),
        ({"a.b": 1, "a": {"b": 1}}, {r"a\.b", "a.b"}),
        ({"bias": 1, "@slot": "2", "": ""}, {r"\bias", r"\@slot=2", "="}),
        ({"a": "x * b=y\n"}, {r"a=x \* b=y\x0a"}),
        ({"n": 0}, {"n=0"}),
        ({"n": 1.0}, {"n"}),
        ({"n": 3.0}, {"n", "n=3"}),
        ({"n": -12}, {"n", "n=-12", "n~-16..-11.3"}),
        ({"price": 129.9}, {"price", "price~128..181"}),
    ],
)
def test_printed_names(features, expected):
    assert names(features) == expected


@given(FEATURES, FEATURES, st.sampled_from(["auto", "plain"]))
def test_every_key_prints_differently_and_is_found_by_its_name(features, context, rule):
    model = Model(rule=rule, crosses="a*:*")
    model.learn(features, 1, context=context)
    printed = list(model.weights)
    assert len(set(printed)) == len(printed) == len(model.weights)
    assert all(math.isfinite(model.weights[name]) for name in printed)
    assert all(len(f"<{name}>".splitlines()) == 1 for name in printed)


@given(FEATURES, FEATURES)
def test_the_order_of_fields_does_not_matter(features, context):
    model = Model(crosses="*:b*")
    model.learn(features, 1, context=context)
    size, before = len(model.weights), model.predict(features, context=context)
    after = model.learn(dict(reversed(features.items())), 1, context=context)
    assert (len(model.weights), after) == (size, pytest.approx(before))


def test_names_that_are_absent():
    model = Model()
    model.learn({"a": "b"}, 1)
    assert not any(name in model.weights for name in ["a", "bias", "", "\\", "* *", "\ud800", 3])


def test_escapes_spell_the_same_key():
    body = (
        r'[{"label":1,"features":{"\u00e9":"\ud83d\ude00\/"}},{"label":1,"features":{"é":"😀/"}}]'
    )
    assert list(learning.weights(learning.learn(learning.new(), body))) == ["é=😀/"]


def test_long_whole_numbers_keep_every_digit():
    for number in (2**53 + 1, 12345678901234567890123, -(10**29) - 1):
        assert f"id={number}" in names({"id": number})
        assert names({"id": number}, categorical="id") == {f"id={number}"}
    assert f"id={10**20}" in names({"id": 1e20})


def test_a_whole_number_shares_its_category_with_its_text():
    assert names({"zip": "75001"}) < names({"zip": 75001})


def test_categorical_fields_are_never_numbers():
    features = {"zip": 1.0, "user": {"id": 7, "age": 0.5}, "é1": 2.5, "n": 1}
    assert names(features, categorical="zip,user,?1") == {
        "zip=1", "user.id=7", "user.age=0.5", "é1=2.5", "n"
    }  # fmt: skip


def test_context_is_a_feature_and_is_crossed_with_the_features():
    assert names({"ad": "a", "n": 2.5}, {"city": "x"}) == {
        *("context.city=x", "ad=a", "n", "n~2..2.83"),
        *("context.city=x * ad=a", "context.city=x * n~2..2.83"),
    }


def test_viewers_get_different_rankings():
    model, pairs = Model(), [(viewer, ad) for viewer in "xy" for ad in "xy"]
    for viewer, ad in pairs * 100:
        model.learn({"ad": ad}, viewer == ad, context={"viewer": viewer})
    for viewer, ad in pairs:
        assert (model.predict({"ad": ad}, context={"viewer": viewer}) > 0.5) == (viewer == ad)


@pytest.mark.parametrize(
    ("crosses", "expected"),
    [
        ("a:b1", {"a=x * b1=y"}),
        ("a:b*", {"a=x * b1=y", "a=x * b2.c=z"}),
        ("a:b2", {"a=x * b2.c=z"}),
        ("a:b1,b1:a,a:?1", {"a=x * b1=y"}),
        ("*:*", {"a=x * b1=y", "a=x * b2.c=z", "b1=y * b2.c=z"}),
        ("a:a,a:missing", set()),
    ],
)
def test_crosses(crosses, expected):
    found = names({"a": "x", "b1": "y", "b2": {"c": "z"}}, crosses=crosses)
    assert {name for name in found if " * " in name} == expected


def test_plain_multiplies_crossed_numbers_and_adds_up_repeats():
    model = Model(rule="plain", rate=2, crosses="a:b")
    model.learn({"a": 3, "b": -2, "tags": ["x", "y", "x"]}, 1)
    assert model.weights == {"a": 3, "b": -2, "a * b": -6, "tags=x": 2, "tags=y": 1}


def test_a_cross_that_is_asked_for_twice_counts_once():
    model = Model(rule="plain", rate=2, crosses="context.a:b,*:*")
    model.learn({"b": 1}, 1, context={"a": 1})
    assert model.weights["context.a * b"] == 1


def test_the_three_spellings_of_a_label_train_alike():
    for labels in ([0, -1, False, 0.0], [1, True, 1.0]):
        learners = [learning.learn(learning.new(), {"label": label}) for label in labels]
        assert len(set(map(learning.state, learners))) == 1


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def many(count):
    return {f"k{number}": "v" for number in range(count)}


REFUSED = [
    ('"label": 2', "field 'label': 2 is no label"),
    ('"label": "maybe"', "field 'label': .* a click is 1 or true"),
    ('"label": null', "field 'label': .* a click is 1 or true"),
    ('"features": {}', "field 'label': the event has no label"),
    ('"label": 1, "weight": -1', "field 'weight': a weight is a number from 0"),
    ('"label": 1, "weight": 1e31', "field 'weight': a weight is a number from 0"),
    ('"lable": 1', "unknown key 'lable'; the nearest known one is 'label'"),
    ('"label": 1, "feature": {}', "the nearest known one is 'features'"),
    ('"label": 1, "features": 5', "field 'features': must be an object, or a list of strings"),
    ('"label": 1, "context": [1]', "field 'context': must be an object, or a list of strings"),
    ('"label": 1, "features": {"a": {"x": 1e200}}', r"field 'a.x': .*\(max_magnitude\)"),
    ('"label": 1, "context": {"x": -1e999}', r"field 'context.x': .*\(max_magnitude\)"),
    ('"label": 1, "features": {"x": %s}' % ("9" * 400), r"field 'x': .*\(max_magnitude\)"),
    ('"label": 1, "features": {"x": "%s"}' % ("é" * 4097), r"field 'x': .*\(max_text_bytes\)"),
]


@pytest.mark.parametrize(("members", "message"), REFUSED, ids=range(len(REFUSED)))
def test_a_late_bad_event_is_named(members, message):
    body = '[{"label": 1}, {"label": 0}, {' + members + "}]"
    with pytest.raises(InvalidInput, match=f"^event 2, .*{message}"):
        learning.read(learning.new(), body)
    with pytest.raises(InvalidInput, match=f"^line 4, .*{message}"):
        learning.read(learning.new(), '{"label": 1}\n\n{"label": 0}\n{' + members + "}", "ndjson")


def test_the_order_and_spelling_of_an_events_keys_do_not_matter():
    members = ['"label" : 1', r'"\u0077eight":2', '"context": {"a": {"b": 1}}', '"features":["c"]']
    event = {"label": 1, "weight": 2, "context": {"a": {"b": 1}}, "features": ["c"]}
    expected = learning.state(learning.learn(learning.new(categorical=["*.b"]), [event]))
    for order in itertools.permutations(members):
        text = '{"features": {"replaced": 1}, "label": 0, ' + " ,".join(order) + " }"
        assert learning.state(learning.learn(learning.new(categorical=["*.b"]), text)) == expected


@pytest.mark.parametrize("label", ['"}"', r'{"features": ["\"]}", [1, 2]]}', "[{}, {}]", "null"])
def test_any_label_of_a_query_is_passed_over(label):
    learner = learning.learn(learning.new(), [{"label": 1, "features": ["a"]}])
    query = f'{{"label": {label}, "impression_id": "{{", "features": ["a"]}}'
    expected = learning.predict(learner, [{"features": ["a"]}])
    assert learning.predict(learner, f"[{query}, {query}]") == expected * 2


@pytest.mark.parametrize("form", ["json", "ndjson"])
def test_long_runs_of_events_that_cannot_be_cut_are_read_whole(form):
    events = [{"label": n % 2, "features": {"a": [{"b": "x" * 40}] * 50}} for n in range(700)]
    line = "\ufeff" + " ".join(map(json.dumps, events)) if form == "ndjson" else events
    each = "\n".join(map(json.dumps, events))
    expected = learning.state(learning.learn(learning.new(), each, "ndjson"))
    assert learning.state(learning.learn(learning.new(), line, form)) == expected


@pytest.mark.parametrize("value", [math.inf, np.float32("-inf"), {"price": np.array([1, np.inf])}])
def test_an_infinity_does_not_pass_for_a_missing_value(value):
    model, features = Model(), {"long": 10**25 if value == math.inf else 1, "price": value}
    with pytest.raises(InvalidInput, match=r"field 'price': -?inf is no finite number"):
        model.learn(features, 1)
    with pytest.raises(InvalidInput, match="field 'price'"):
        model.predict_many([{"features": features}])
    assert names({"price": math.nan, "null": "x"}) == {"null=x"}


@pytest.mark.parametrize("text", ['{"label": 1, "features": {"x": NaN}}', "", "{", b'"\xff"'])
def test_malformed_json(text):
    with pytest.raises(InvalidInput) as caught:
        learning.read(learning.new(), text)
    assert caught.value.status == 400


@pytest.mark.parametrize(
    ("most", "beyond", "setting"),
    [
        ({"features": nested(16)}, {"features": nested(17)}, "max_nesting"),
        ({"features": {"x": 1e30}}, {"features": {"x": 1.1e30}}, "max_magnitude"),
        ({"features": {"x" * 8192: 1}}, {"features": {"x" * 8193: 1}}, "max_text_bytes"),
        ({"features": many(100_000)}, {"features": many(100_001)}, "max_event_features"),
        (
            {"context": many(315), "features": many(315)},
            {"context": many(316), "features": many(316)},
            "max_event_features",
        ),
    ],
    ids=["nesting", "magnitude", "text", "features", "crossed"],
)
def test_limits_are_exact_and_a_refusal_changes_nothing(tmp_path, most, beyond, setting):
    model = Model()
    model.learn(label=1, **most)
    model.save(tmp_path / "before")
    with pytest.raises(InvalidInput, match=setting):
        model.learn(label=1, **beyond)
    with pytest.raises(InvalidInput, match=f"^event 50.*{setting}"):
        model.learn_many([*learning.clicks(50), {"label": 1, **beyond}])
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert model.learn_many(learning.clicks(5))["events"] == 6


def test_names_that_multiply_are_refused():
    long = {f"{number}{'x' * 8000}": "v" for number in range(100)}
    with pytest.raises(InvalidInput, match="names of the event's features"):
        Model().learn(long, 1, context=long)


def test_an_event_must_fit_in_the_model():
    with pytest.raises(InvalidInput, match=r"more than 3 features.*\(max_features\)"):
        Model(max_features=3).learn(many(4), 1)


def test_a_whole_event_is_not_features():
    with pytest.raises(InvalidInput, match="whole event"):
        Model().learn({"label": 1, "features": {"a": 1}}, 1)
