"""Snapshots, text models and exports."""

import codecs
import csv
import io
import json
import pickle

import pytest

import learning
from clickodds import Model
from clickodds.errors import InvalidSnapshot, NewerFormat
from clickodds.model import files, snapshot
from clickodds.model.exports import export
from learning import clicks, learn, new, state, with_field

AWKWARD = "a : b|c \n\"d', 😀"
PRINTED = "note=a : b|c \\x0a\"d', 😀"
EVENTS = [
    *with_field(clicks(3000, sizes=(5, 5000)), "price", lambda n: n % 70 * 1.5),
    {
        "label": 1,
        "features": {"note": AWKWARD, "bias": 2, "@rule": "x", "+cmd": 1, "zip": 7, "": 1},
    },
]


@pytest.fixture(scope="module", params=["auto", "plain"])
def learner(request):
    return learn(new(rule=request.param, crosses="f0:pri*", categorical="zip"), EVENTS)


@pytest.fixture
def path(tmp_path, learner):
    files.save(learner, tmp_path / "model")
    return tmp_path / "model"


def exported(learner, form, **options):
    return b"".join(export(learner, form, **options)).decode()


def test_a_snapshot_restores_everything(learner, path):
    assert state(files.load(path)) == state(learner)
    model = Model.load(path)
    assert model.predict_many(EVENTS) == learning.predict(learner, EVENTS)
    assert (model.events, model.settings["crosses"]) == (len(EVENTS), ["f0:pri*"])
    assert PRINTED in model.weights


def test_a_frozen_model_ignores_later_learning(path):
    learner = files.load(path)
    frozen, before = snapshot.freeze(learner), state(learner)
    learn(learner, clicks(3000, sizes=(50, 50_000), seed=1))
    frozen.write(path)
    assert state(files.load(path)) == before


def test_damage_anywhere_is_detected(path):
    whole = path.read_bytes()
    for at in [*range(0, 1400, 13), *range(1400, len(whole), len(whole) // 40)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InvalidSnapshot, match=str(path)):
                Model.load(path)


def test_a_newer_format_is_refused(learner, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "FORMAT", 2)
        files.save(learner, path)
    with pytest.raises(NewerFormat, match=r"format 2.*upgrade"):
        Model.load(path)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_is_not_opened(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    (tmp_path / "model").write_bytes(pickle.dumps(Trap(), protocol))
    with pytest.raises(InvalidSnapshot, match="snapshot"):
        Model.load(tmp_path / "model")
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(("start", "line_end"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")])
def test_a_text_model_predicts_the_same(learner, path, start, line_end):
    path.write_bytes(start + exported(learner, "text").replace("\n", line_end).encode())
    model = Model.load(path)
    assert model.weights == pytest.approx(learning.weights(learner))
    assert model.predict_many(EVENTS) == pytest.approx(learning.predict(learner, EVENTS), abs=1e-5)
    assert model.learn_many(EVENTS)["events"] == len(EVENTS)
    model.save(path)
    assert Model.load(path).weights == model.weights


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no model"),
        ("a : 1\nb 2\n", "line 2: neither a snapshot nor a line"),
        ("a : nan\n", "line 1: neither a snapshot nor a line"),
        ("a : 1\n\na : 2\n", "line 3: 'a' is there twice"),
        ("bias : 1\nbias : 2\n", "line 2: 'bias' is there twice"),
        ("a : 1\n@rule=adam : 1\n", "bad setting: rule"),
        ("a : 1\n@rule=auto : 1\n@scale=b : 2\n", "the scale of 'b'"),
        ("a : 1\n@scale=a : 2\n", "scales need the line `@rule=auto : 1`"),
    ],
)
def test_a_bad_text_model_is_refused(tmp_path, text, message):
    (tmp_path / "model").write_text(text)
    with pytest.raises(InvalidSnapshot, match=message):
        Model.load(tmp_path / "model")


def test_json_and_csv_hold_the_same_weights(learner):
    whole = json.loads(exported(learner, "json"))
    assert whole["weights"] == pytest.approx(learning.weights(learner))
    assert PRINTED in whole["weights"]
    bias, *rows = csv.DictReader(io.StringIO(exported(learner, "csv")))
    assert (bias["name"], float(bias["weight"])) == ("bias", whole["bias"])
    assert "'+cmd" in [row["name"] for row in rows]
    table = {row["name"].removeprefix("'"): row for row in rows}
    assert {name: float(row["weight"]) for name, row in table.items()} == whole["weights"]
    scales = {name: float(row["scale"]) for name, row in table.items() if row["scale"] != "1"}
    assert scales == whole["scales"]
    assert ("price" in scales) == (learner.settings.rule == "auto")


@pytest.mark.parametrize("top", [0, 1, 7, 10**6])
@pytest.mark.parametrize(
    ("prefix", "contains"), [("", ""), ("f1=", ""), ("f0", " * "), ("z" * 99, "")]
)
def test_top_and_filters(learner, top, prefix, contains):
    weights = json.loads(exported(learner, "json"))["weights"]
    wanted = [w for name, w in weights.items() if name.startswith(prefix) and contains in name]
    chosen = json.loads(exported(learner, "json", top=top, prefix=prefix, contains=contains))
    assert list(chosen["weights"].values()) == sorted(wanted, key=abs, reverse=True)[:top]
