"""VW text, libsvm and NDJSON give the features that JSON does."""

import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import learning
from clickodds import InvalidInput
from learning import learn, new, state

SAME = [
    ("vw", "1 |u a", {"features": {"u": {"a": 1}}}),
    ("vw", "1 | a b:2.5", {"features": {"a": 1, "b": 2.5}}),
    (
        "vw",
        "1 |u city:paris k=v |i a",
        {"features": {"u": {"city": "paris", "k=v": 1}, "i": {"a": 1}}},
    ),
    ("vw", "1 |u:2 a b:3 c:x", {"features": {"u": {"a": 2, "b": 6, "c": "x"}}}),
    ("vw", "1 | a a:2 b:x b:x", {"features": {"a": 3, "b": ["x", "x"]}}),
    ("vw", "1 2|u a", {"features": {"u": {"a": 1}}}),
    ("vw", "1 2 'tag |u a", {"weight": 2, "features": {"u": {"a": 1}}}),
    ("vw", "1 save_model| a", {"features": ["a"]}),
    (
        "vw",
        "0 | id:68fd1e64 name:nancy",
        {"label": 0, "features": {"id": "68fd1e64", "name": "nancy"}},
    ),
    ("vw", "-1\t|  a:b:c  empty: \t", {"label": 0, "features": {"a": "b:c"}}),
    ("vw", "1 |context c:x | a", {"context": {"c": "x"}, "features": ["a"]}),
    ("vw", "1", {}),
    ("libsvm", "+1 qid:7 3:0.5 10:1 # 4:4", {"features": {"3": 0.5, "10": 1}}),
    ("libsvm", "\n# a comment\n\n-1\n", {"label": 0}),
]


@pytest.mark.parametrize("rule", ["auto", "plain"])
@pytest.mark.parametrize(("form", "line", "event"), SAME)
def test_a_line_is_its_json_event(rule, form, line, event):
    text, twin = learn(new(rule=rule), line, form), learn(new(rule=rule), {"label": 1} | event)
    assert learning.weights(text) == learning.weights(twin)
    assert text.metrics.summary() == twin.metrics.summary()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("12", 12), ("-0.5", -0.5), (".5", 0.5), ("1e5", 100000), ("3.9e-02", 0.039), ("1.0", 1)],
        *[("True", True), ("FALSE", False), ("12345678901234567891", 12345678901234567891)],
        *[
            (text, text)
            for text in [
                "007",
                "00012345",
                "2106e595",
                "NA",
                "?",
                "nan",
                "inf",
                "1e",
                "-",
                ".",
                "1_0",
                "0x10",
            ]
        ],
        ("9" * 400, "9" * 400),
    ],
)
def test_each_value_is_typed_by_itself(text, value):
    expected = learn(new(), {"label": 1, "features": {"x": value}})
    assert state(learn(new(), f"1 | x:{text}", "vw")) == state(expected)


@given(st.floats(-1e30, 1e30).filter(lambda number: abs(number) > 1e-200))
def test_numbers_are_read_to_the_last_digits(number):
    learner = learn(new(rule="plain", rate=2), f"1 x:{number!r}", "libsvm")
    assert learning.weights(learner)["x"] == pytest.approx(number, rel=1e-15, abs=0)


def test_categorical_text_keeps_its_spelling():
    learner = learn(new(categorical="u.*"), "1 |u zip:1e5 id:12", "vw")
    assert list(learning.weights(learner)) == ["u.zip=1e5", "u.id=12"]


@pytest.mark.parametrize(("form", "line"), [("vw", "1|u a"), ("vw", "| a"), ("libsvm", "1:2 3:4")])
def test_lines_without_labels_are_scored_but_not_learned(form, line):
    assert learning.predict(new(), f"{line}\n" * 50, form) == [0.5] * 50
    with pytest.raises(InvalidInput, match=r"^line 1, .*no label"):
        learn(new(), line, form)


GOOD = {"vw": "1 |u a:2 é", "libsvm": "1 1:2 5:1", "ndjson": '{"label":1,"features":{"é":2}}'}


@pytest.mark.parametrize("form", GOOD)
def test_files_as_editors_save_them(form):
    saved = codecs.BOM_UTF8 + f"{GOOD[form]} \r\n\r\n{GOOD[form]}".encode()
    assert state(learn(new(), saved, form)) == state(learn(new(), f"{GOOD[form]}\n" * 2, form))
    assert learn(new(), "\n \n", form).events == 0


@pytest.mark.parametrize(
    ("form", "line", "message"),
    [
        ("vw", b"2 | a", "column 1, field 'label': '2' is no label"),
        ("vw", b"1 -2 | a", "field 'weight'"),
        ("vw", b"1 1 1 | a", "column 5: unexpected '1'"),
        ("vw", b"1 |u:x a", "field 'u': 'x' is not a number"),
        ("vw", b"1 |u:1e30 a:1e30", "field 'u.a': the number is beyond"),
        ("vw", b"1 | caf\xe9", "column 8: byte 0xe9 is not UTF-8"),
        ("libsvm", b"1 3:x", "column 5, field '3': 'x' is not a number"),
        ("libsvm", b"1 3:1e999", "the number is beyond"),
        ("libsvm", b"1 3", "column 3: expected index:value"),
        ("ndjson", b'{"label": 1,}', "JSON is malformed"),
    ],
)
def test_an_error_far_into_a_file_names_its_line(form, line, message):
    body = f"{GOOD[form]}\n".encode() * 30_000 + line
    with pytest.raises(InvalidInput, match=f"^line 30001.*{message}"):
        learning.read(new(), body, form)


def test_a_line_longer_than_a_body_is_refused():
    with pytest.raises(InvalidInput, match=r"^line 2: .*max_body_bytes"):
        learning.read(new(), "1 | a\n1 |" + " a" * 200_000, "vw", max_body_bytes=1000)


def test_formats_agree_across_chunks_and_slices():
    events = learning.clicks(12_000)
    ndjson = "\n".join(map(json.dumps, events))
    vw = "\n".join(
        f"{event['label']} | " + " ".join(map(":".join, event["features"].items()))
        for event in events
    )
    bodies = [(events, "json"), (ndjson, "ndjson"), (vw, "vw")]
    assert len({state(learn(new(crosses="*:*"), *body)) for body in bodies}) == 1


@pytest.mark.parametrize(
    ("file", "events"), [("many-namespaces.vw", 100), ("rcv1-zero-one-labels.vw", 200)]
)
def test_real_vw_files(data, file, events):
    assert learn(new(), (data / file).read_bytes(), "vw").events == events
