"""Feed the readers and loaders damaged input, with the kernels' bounds checks on.

    python tests/fuzz.py ROUNDS [--seed N] [--only TARGET]

A target takes a random source and an empty folder. It may raise InvalidInput; any other exception
is a finding. To add one, write such a function under `@target`.
"""

import argparse
import contextlib
import json
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads it on import.

import numpy as np

import learning
from clickodds import InvalidInput, Model
from clickodds.model import fields, files, ranking, snapshot
from clickodds.model.exports import export
from clickodds.settings import Limits

TARGETS = {}
WORDS = [
    "a",
    "b",
    "ab",
    "context",
    "bias",
    "",
    "é",
    "😀",
    "\u2028",
    "a.b",
    "=",
    "*",
    "\\",
    "@",
    "~",
]
NUMBERS = [
    "0",
    "1",
    "-1",
    "2",
    "7",
    "-0.0",
    "0.5",
    "1e5",
    "1e30",
    "-1e-30",
    "1e-400",
    "9007199254740993",
    "123456789012345678901.5",
]
ODD = [
    "1e31",
    "1e999",
    "007",
    ".5",
    "+1",
    "1e",
    "2106e595",
    "True",
    "nan",
    "qid",
    "0e99999999999",
    "0.00001e34",
]
SPLINTERS = [
    *(bytes([byte]) for byte in b" \t\n\r|:#'\"\\,{}[]\0\xff\xc2\xe2"),
    *(rb"\ud800", rb"\udc00", rb"\u0000", b"null", b" : ", b" * ", rb"\x", b"@scale=", b"9" * 70),
]
PATTERNS = ["*", "a", "b", "a*", "?", "*b", "context.*", "*.?", "é"]


def target(function):
    TARGETS[function.__name__] = function
    return function


def mutated(draw, text):
    data = bytearray(text.encode() if isinstance(text, str) else text)
    for _ in range(draw.choice([0, 0, 1, 1, 2, 8])):
        at, size = draw.randint(0, len(data)), draw.choice([0, 1, 1, 5, 100])
        repeated = data[at : at + size] * draw.choice([2, 70])
        data[at : at + size] = draw.choice([b"", repeated, *draw.sample(SPLINTERS, 3)])
    return bytes(data)


def some(draw, make, most=6):
    return [make() for _ in range(draw.randint(0, most))]


def word(draw):
    if draw.random() < 0.05:
        return draw.choice(["x", "\x01", "é", "."]) * draw.choice([15, 16, 17, 63, 64, 110, 3000])
    return draw.choice(WORDS) + draw.choice(["", "", str(draw.randrange(500))])


def settings(draw):
    return {
        "rule": draw.choice(["auto", "auto", "plain"]),
        "t0": draw.choice([1, 1, 1e-9, 1e30]),
        "crosses": some(draw, lambda: ":".join(draw.choices(PATTERNS, k=2)), 2),
        "categorical": some(draw, lambda: draw.choice(PATTERNS), 1),
        "max_features": draw.choice([3, 40, 300, 10**6, 10**6, 10**6]),
    }


def json_object(draw, depth=0):
    """JSON text, in spellings that `json.dumps` would not choose."""

    def string():
        return json.dumps(word(draw), ensure_ascii=draw.random() < 0.5)

    def value(depth):
        kind = draw.randrange(6 if depth < 3 else 4)
        if kind == 4:
            return "[" + " ,".join(some(draw, lambda: value(depth + 1), 3)) + "]"
        if kind == 5:
            return json_object(draw, depth + 1)
        return string() if kind < 2 else draw.choice([*NUMBERS, "true", "false", "null"])

    space = draw.choice(["", " ", "\t  "])
    members = some(draw, lambda: f"{space}{string()}{space}:{space}{value(depth)}{space}", 4)
    return "{" + ",".join(members) + "}"


def json_events(draw):
    def event():
        features = json_object(draw) if draw.random() < 0.9 else json.dumps([word(draw), "a"])
        context = json_object(draw) if draw.random() < 0.4 else "null"
        members = {
            "label": draw.choice(["0", "1", "true", "-1.0"]),
            draw.choice(["weight", r"\u0077eight"]): draw.choice([1, 1, 0, 1e-300, 50, 1e30]),
            "context": context,
            "features": features,
        }
        written = [f'"{key}" :{value}' for key, value in members.items()]
        written += [f'"features":{json_object(draw)}'] * (draw.random() < 0.1)
        return "{" + draw.choice([",", " , "]).join(draw.sample(written, len(written))) + "}"

    return some(draw, event, draw.choice([2, 2, 40]))


def exercise(learner, body, form, folder):
    """Score, explain, learn, export and reload."""
    for batch in learning.read(learner, body, form, labelled=False):
        learner.count_unknown(batch, fields.new_fields())
        assert all(0 < one["probability"] < 1 for one in learner.explain(batch))
    learning.learn(learner, body, form)
    assert all(0 < p < 1 for p in learning.predict(learner, body, form))
    summary = [learner.metrics.summary(), fields.describe(learner.table.fields)]
    json.dumps(summary, allow_nan=False)
    learner.metrics.recent.calibration_curve()
    exports = {form: b"".join(export(learner, form)) for form in ("json", "csv", "text")}
    assert None not in json.loads(exports["json"])["weights"].values()
    snapshot.freeze(learner).write(folder / "saved")
    try:
        assert learning.state(files.load(folder / "saved")) == learning.state(learner)
    except InvalidInput as error:
        raise AssertionError("a model's own snapshot was refused") from error


def exercise_new(draw, text, form, folder):
    learner = learning.new(**settings(draw))
    exercise(learner, mutated(draw, text), form, folder)
    names = learner.table.names_of(np.arange(1, learner.table.size))
    assert len(set(names)) == len(names)
    assert not np.isnan(learner.weights_of(names)).any()


@target
def json_list(draw, folder):
    exercise_new(draw, "[" + ",".join(json_events(draw)) + "]", "json", folder)


@target
def ndjson(draw, folder):
    exercise_new(draw, "\n".join(json_events(draw)), "ndjson", folder)


@target
def vw(draw, folder):
    def token():
        value = draw.choice(["", ":" + draw.choice(NUMBERS + ODD), ":" + word(draw)])
        return word(draw) + value

    def group():
        scale = ":" + draw.choice(NUMBERS) if draw.random() < 0.2 else ""
        return " ".join([f"|{word(draw)}{scale}", *some(draw, token)])

    def line():
        return draw.choice(["1 ", "-1 ", "0 1e30 ", "1 2 tag"]) + " ".join(some(draw, group, 3))

    exercise_new(draw, "\n".join(some(draw, line, draw.choice([2, 30]))), "vw", folder)


@target
def libsvm(draw, folder):
    def line():
        pairs = some(draw, lambda: f"{draw.choice(['qid', *'123ab'])}:{draw.choice(NUMBERS)}")
        return " ".join([draw.choice(["+1", "-1"]), *pairs, draw.choice(["", "# c"])])

    exercise_new(draw, "\n".join(some(draw, line)), "libsvm", folder)


@target
def ranking_request(draw, _):
    candidates = some(
        draw, lambda: f'{{"id":{draw.getrandbits(40)},"features":{json_object(draw)}}}', 30
    )
    body = f'{{"context":{json_object(draw)},"candidates":[{",".join(candidates)}]}}'
    learner, request = trained(draw), ranking.decode_request(mutated(draw, body))
    slots = ranking.rank(learner, learner.encoder(Limits()), request).slots
    assert all(0 < slot.probability < 1 for slot in slots)


@target
def single_events(draw, _):
    """`Model.learn` has a workspace of its own, which each event overwrites."""
    single, batched = Model(**(chosen := settings(draw))), Model(**chosen)
    for event in map(json.loads, json_events(draw)):
        single.learn(**event)
        batched.learn_many([event])
    assert single.weights == batched.weights


class Members(list):
    """A JSON object's pairs, repeats included."""


class Number(str):
    """A JSON number as it was written."""


def leaves(value, path="", listed=False):
    """The (printed name, value) pairs of decoded JSON, as the rule plain takes them."""

    def escaped(text, special):
        return "".join(
            "".join(f"\\x{byte:02x}" for byte in character.encode())
            if character < " " or "\x7f" <= character <= "\x9f" or character in "\u2028\u2029"
            else "\\" * (character in special) + character
            for character in text
        )

    if isinstance(value, Members):
        for name, member in value:
            yield from leaves(member, f"{path}." + escaped(name, "\\*.=~@"))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path, listed=True)
    elif isinstance(value, Number) and not listed:
        yield "\\bias" if path == ".bias" else path[1:], float(value)
    elif isinstance(value, Number):
        yield None, 0  # How a listed number is spelled has its own tests.
    elif value is not None:
        text = json.dumps(value) if isinstance(value, bool) else escaped(value, "\\*")
        yield f"{path[1:]}={text}", 1


@target
def json_against_plain_decode(draw, _):
    body = b'{"label":1,"features":{"f":%b}}' % mutated(draw, json_object(draw))
    learner = learning.learn(learning.new(rule="plain", rate=2), body)  # A weight is its value.
    event = dict(json.loads(body, object_pairs_hook=Members, parse_int=Number, parse_float=Number))
    expected, sizes = Counter(), Counter()
    for name, value in leaves(event["features"]):
        expected[name] += value
        sizes[name] += abs(value)
    if None not in expected:
        found = learning.weights(learner)
        assert found.keys() == expected.keys()
        assert all(abs(found[key] - expected[key]) <= 1e-14 * sizes[key] + 1e-290 for key in found)


def trained(draw):
    learner = learning.new(**settings(draw))
    for event in json_events(draw):
        with contextlib.suppress(InvalidInput):
            learning.learn(learner, event)
    return learner


def exercise_loaded(draw, path):
    learner = files.load(path)
    events = learning.with_field(learning.clicks(60), "a", lambda _: draw.choice([word(draw), 0.5]))
    learner.configure(learner.settings.changed({"max_features": draw.choice([40, 10**6])}))
    exercise(learner, events, "json", path.parent)


@target
def text_model(draw, folder):
    (folder / "model").write_bytes(mutated(draw, b"".join(export(trained(draw), "text"))))
    exercise_loaded(draw, folder / "model")


@target
def snapshot_bytes(draw, folder):
    snapshot.freeze(trained(draw)).write(folder / "model")
    whole, cut = (folder / "model").read_bytes(), draw.choice([1200, 10**9])
    (folder / "model").write_bytes(mutated(draw, whole[:cut]) + whole[cut:])
    exercise_loaded(draw, folder / "model")


@target
def snapshot_contents(draw, folder):
    """Wrong contents under valid checksums."""
    frozen = snapshot.freeze(trained(draw))
    for name in draw.sample(sorted(frozen.parts), draw.randint(1, 2)):
        data = bytearray(frozen.parts[name])
        kind = np.dtype(draw.choice(["u1", "u2", "i4", "i8", "i8", "f4", "f8", "f8"]))
        numbers = [0, 1, -1, 2048, 2**31 - 1, 2**62, 2**63 - 1]
        numbers += [np.nan, np.inf, 1e-320, 1e-40, 1e29, 1e99, 1e199] if kind.kind == "f" else []
        for _ in range(draw.choice([1, 1, 4])):
            at = draw.randint(0, max(len(data) // kind.itemsize - 1, 0)) * kind.itemsize
            with np.errstate(all="ignore"):
                wrong = np.array(draw.choice(numbers)).astype(kind).tobytes()
            data[at : at + kind.itemsize] = wrong if draw.random() < 0.95 else b""
        frozen.parts[name] = np.frombuffer(data, np.uint8)
    frozen.write(folder / "model")
    exercise_loaded(draw, folder / "model")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rounds", type=int, help="rounds for each target")
    parser.add_argument("--seed", type=int, default=0, help="the first round's seed")
    parser.add_argument("--only", choices=TARGETS)
    options = parser.parse_args()
    for name in [options.only] if options.only else TARGETS:
        accepted = 0
        for seed in range(options.seed, options.seed + options.rounds):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    TARGETS[name](random.Random(f"{name} {seed}"), Path(folder))
                    accepted += 1
                except InvalidInput as refusal:
                    str(refusal).encode()
                except Exception as finding:
                    finding.add_note(
                        f"To repeat: python tests/fuzz.py 1 --seed {seed} --only {name}"
                    )
                    raise
        print(f"{name}: {accepted} of {options.rounds} accepted", flush=True)


if __name__ == "__main__":
    main()
