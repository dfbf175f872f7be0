"""Tables and files as people save them: the same model as from JSON, or a message that says why."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import msgspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickodds import InvalidInput, Model, formats
from clickodds.features.threads import Threaded
from clickodds.formats import Format, delimited, files
from clickodds.model.exports import Weights
from clickodds.model.learner import Learner
from clickodds.settings import Limits, Resolved

EVENTS = [
    {"label": 1, "features": {"ad": "a17", "price": 1299.5}},
    {"label": 0, "features": {"ad": "café", "price": 7}},
    {"label": 1, "features": {"ad": "a17"}},
]
CLEAN = "ad,price,label\na17,1299.5,1\ncafé,7,0\na17,,1\n"
ROWS = CLEAN.partition("\n")[2]


def weights_of(events, **options):
    model = Model()
    model.learn_many(events, **options)
    return list(model.weights.items())


@pytest.fixture
def learn(tmp_path):
    def learn(content, file="events.csv", **options):
        path, learner = tmp_path / file, Learner(Resolved())
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with files.opened(path, options) as (stream, form, _):
            learner.learn_all(formats.read(stream, form, learner.encoder(Limits()), True))
        return list(Weights(learner).items())

    return learn


def count_scored(text, **options):
    learner, form = Learner(Resolved()), Format("csv", **options)
    batches = formats.read(io.BytesIO(text.encode()), form, learner.encoder(Limits()), False)
    return len(learner.probabilities(batches))


SAVED = {
    "clean": (CLEAN, {}),
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "no last newline": (CLEAN.rstrip(), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "pipes": (CLEAN.replace(",", "|"), {}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {}),
    "thousands points": (CLEAN.replace(",", ";").replace("1299.5", "1.299,5"), {}),
    "thousands spaces": (CLEAN.replace(",", ";").replace("1299.5", "1\u00a0299,5"), {}),
    "thousands commas": (CLEAN.replace("1299.5", '"1,299.5"'), {"decimal": "."}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "spaces and quotes": (
        '"ad", "price", "label"\n"a17", 1299.5, 1\n"café" , "7", 0\na17,"",1',
        {},
    ),
    "empty rows": ("\n" + CLEAN.replace("\n", "\n,,\n \n"), {}),
    "title": ("Clicks, March\n\n" + CLEAN, {}),
    "padded title": ("Clicks,,\n,,\n" + CLEAN, {"label": "last"}),
    "skipped title": ('Clicks,"by,ad\n' + CLEAN, {"skip": 1}),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), {"label": "last"}),
    "row index": (",ad,price,label\n0,a17,1299.5,1\n1,café,7,0\n2,a17,,1\n", {}),
    "ignored": (CLEAN.replace("\n", ",x1,x2\n"), {"ignore": "x*"}),
    "words": ("ad,price,Label\na17,1299.5,YES\ncafé,7,False\na17,,+1\n", {}),
    "positive": (
        "ad,price,y\na17,1299.5,Hit\ncafé,7,0\na17,,hit",
        {"label": "3", "positive": "hit"},
    ),
    "named columns": (ROWS, {"columns": "ad,price,label"}),
    "renamed columns": ("a,b,c\n" + ROWS, {"columns": "ad,price,label"}),
    "blanks": ('ad  price\tlabel\n a17 1299.5 1 \ncafé\t\t7 0\na17 "" 1', {"file": "t.txt"}),
    "utf-16": (CLEAN.encode("utf-16"), {}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "gzip": (gzip.compress(CLEAN.encode()), {"file": "t.csv.gz"}),
    "bzip2": (bz2.compress(CLEAN.encode()), {"file": "t"}),
    "xz": (lzma.compress(CLEAN.encode()), {"file": "t.xz"}),
    "zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {"file": "t.zst"}),
    "vw": ("1 | ad:a17 price:1299.5\n-1 | ad:café price:7\n1 | ad:a17", {"file": "t"}),
    "ndjson": (msgspec.json.Encoder().encode_lines(EVENTS), {"file": "t.json"}),
    "json": (msgspec.json.format(msgspec.json.encode(EVENTS)), {"file": "t.jsonl"}),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_model(learn, way):
    content, options = SAVED[way]
    assert learn(content, **options) == weights_of(EVENTS)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 2 tag|u a", "vw"),
        ("|u a", "vw"),
        ("tag|u a\nother|u b c", "vw"),
        ("# made today\n+1 qid:3 7:1e-3", "libsvm"),
        ("1\ta|b\tc\n0\td\te", "csv"),
        ("id|ad name\n1|a", "csv"),
        ("39, New York, 1\n40, Old York, 0", "csv"),
        ("  1.5   2 1\n-12.5 \t2 0", "whitespace"),
    ],
)
def test_the_content_tells_the_format(tmp_path, text, name):
    (tmp_path / "t").write_text(text)
    with files.opened(tmp_path / "t", {}) as opened:
        assert opened.form.name == name


def test_zipped_parquet(learn):
    table, archive = io.BytesIO(), io.BytesIO()
    pq.write_table(pa.Table.from_pylist(EVENTS), table)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("events", table.getvalue())
    assert learn(archive.getvalue(), "t.zip") == weights_of(EVENTS)


REFUSED = [
    (CLEAN + "\nb,2\n", {}, "line 6, column 3: the row has 2 cells and the table 3"),
    (CLEAN + '"b\nc",2,1\nb,2,maybe\n', {}, "line 7, column 3, field 'label': 'maybe'.*--positive"),
    (CLEAN + "b,2,\n", {}, "line 5, column 3.*no label"),
    (CLEAN + '"b,2,1\nc,3,0\n', {}, "line 5: a quote opens"),
    (CLEAN + '"b,2,1\n"c",3,0\n', {}, "line 5: a quote opens"),
    (CLEAN + 'b,"2,5",1\n', {}, "line 5, column 2, field 'price'.*--decimal"),
    ("a;b;label\n0.5;1,5;1\n", {}, "line 2, column 2.*--decimal"),
    (CLEAN + "b" * 9000 + ",2,1\n", {}, "line 5, column 1, field 'ad'.*max_text_bytes"),
    (CLEAN, {"weight": "price"}, "line 4, column 2, field 'price': a weight is"),
    (CLEAN, {"label": "lable"}, "no column 'lable'; the nearest is 'label'"),
    (CLEAN, {"ignore": "id*"}, r"no column 'id\*'.*--ignore"),
    (CLEAN.replace("price", "ad"), {}, "2 columns are named 'ad'"),
    (ROWS, {}, "no column 'label'.*--label"),
    ("x,1,maybe\n" + ROWS, {"label": "last"}, "line 1"),
    ("ad,2024,click\n" + ROWS, {"label": "last"}, "line 1.*--header"),
    ("Clicks,,\n" + ROWS, {"label": "last"}, "line 1.*--skip 1"),
    (CLEAN.encode("cp1252"), {}, "line 3.*--encoding"),
    (CLEAN.encode("utf-16-le"), {}, "UTF-16"),
    (CLEAN, {"encoding": "zlib"}, "no known encoding"),
    (CLEAN, {"delimiter": "||"}, "--delimiter"),
    (gzip.compress(CLEAN.encode())[:-9], {}, "cut short"),
    (CLEAN, {"name": "parquet"}, "not Parquet"),
    ("1 | a\n", {"name": "vw", "ignore": "a"}, "--ignore does not apply"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_refusals_name_the_place_and_cause(learn, content, options, message):
    with pytest.raises(InvalidInput, match=f"events.csv.*{message}"):
        learn(content, **options)


def test_each_value_is_typed_by_itself(learn):
    texts = ["12", "1.0", ".5", "3.9e-02", "007", "2106e595", "NA", "True", '" a,""b""\n"', '5"']
    values = [12, 1, 0.5, 0.039, "007", "2106e595", "NA", True, ' a,"b"\n', '5"']
    events = [{"label": 1, "features": {"a.b": value}} for value in values]
    assert learn("a.b,label\n" + "".join(f"{text},1\n" for text in texts)) == weights_of(events)


def test_rows_with_line_breaks_survive_being_cut_into_chunks(learn):
    events = [{"label": i % 2, "features": {"t": f"a\r\n{i % 50}\r\n"}} for i in range(160_000)]
    text = "t,label\r\n" + "".join(f'"{e["features"]["t"]}",{e["label"]}\r\n' for e in events)
    assert learn(text) == weights_of(events)
    with pytest.raises(InvalidInput, match="line 480002, column 2"):
        learn(text + "a,2\r\n")


@pytest.mark.parametrize("separator", [",", " , ", "\t", " \t ", "; "])
def test_long_rows_are_tidied_as_short_ones_are(learn, separator):
    cells = {f"c{n}": "x" * n + " y" * (n % 3) for n in range(1, 70, 4)}
    rows = [["label", *cells], *[["1", *cells.values()]] * 3]
    text = "".join(separator.join(row) + " \r\n" for row in rows)
    assert learn(text) == weights_of([{"label": 1, "features": cells}] * 3)


def test_of_two_errors_far_apart_the_first_is_named():
    rows = [f"{n % 2},{'a' * 100}\n" for n in range(50_000)]
    rows[25_000], rows[35_000] = "2,a\n", "1,\udcff\n"
    text = ("label,ad\n" + "".join(rows)).encode(errors="surrogateescape")
    encoder = Threaded(Learner(Resolved()).encoder(Limits()))
    with pytest.raises(InvalidInput, match="line 25002, column 1"):
        list(formats.read(io.BytesIO(text), Format("csv"), encoder, True))


def test_a_resolved_format_reads_any_chunk_alone(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("Title\n\nad;price;y\n" + "a;1,5;yes\nb;2;no\n" * 20_000)
    with files.opened(path, {"label": "y"}) as (stream, form, _):
        bodies = [text.tobytes() for text, _ in delimited.chunks(stream, form, 2**18, 2**20)]
    query = {name: str(value) for name, value in msgspec.to_builtins(form).items()} | {"skip": "0"}
    form, learner = msgspec.convert(query, Format, strict=False), Learner(Resolved())
    for body in bodies:
        learner.learn_all(formats.read(io.BytesIO(body), form, learner.encoder(Limits()), True))
    assert len(bodies) > 1
    assert learner.events == 40_000
    assert set(Weights(learner)) == {"ad=a", "ad=b", "price", "price=2", "price~1.41..2"}


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        (CLEAN + ",,\n", {}, 3),
        ("ad,price\na,1\n,\nb,2\n", {"label": "click", "ignore": "id"}, 3),
        ("ad,country\na,DE\n", {}, 1),
        ("a,DE\nb,DE\n", {}, 2),
        ("a,DE\n", {"header": False}, 1),
        ("?,a\n2,b\n3,a\n", {}, 3),
        ("city\nNew York\nSan Jose\n", {}, 2),
        ("1,2\n", {}, 1),
        ("", {}, 0),
    ],
)
def test_every_row_to_score_gets_a_probability(text, options, rows):
    assert count_scored(text, **options) == rows


NESTED = [
    {"ad": "007", "price": 0.1, "tags": ["a", None, "b"], "seller": {"ok": True, "id": 2**60 + 1}},
    {"ad": "", "price": None, "tags": None, "seller": None},
    {"ad": None, "price": 1e22, "tags": [], "seller": {"ok": False, "id": 3}},
]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_frames_are_read_as_json_is(frame):
    rows = [
        row | {"y": i != 1, "w": i + 0.5, "geo": f"g{i}", "id": i} for i, row in enumerate(NESTED)
    ]
    events = [
        {
            "label": row["y"],
            "weight": row["w"],
            "context": {"geo": row["geo"]},
            "features": features,
        }
        for row, features in zip(rows, NESTED, strict=True)
    ]
    options = {"label": "y", "weight": "w", "context": ["geo"], "ignore": "id"}
    assert weights_of(frame(rows), **options) == weights_of(events)
    assert weights_of(frame(events)) == weights_of(events)
    model = Model()
    model.learn_many(events)
    assert model.predict_many(frame(rows)[1:], **options) == model.predict_many(events[1:])


def test_other_column_types():
    table = pa.table(
        {
            "label": pa.array(["yes"]).dictionary_encode(),
            "nan": [float("nan")],
            "none": [None],
            "cents": [Decimal("1.50")],
            "items": [[{"id": "a", "n": [1, 2]}, {"id": "b", "n": []}]],
        }
    )
    features = {"cents": 1.5, "items": [{"id": "a", "n": [1, 2]}, {"id": "b"}]}
    assert weights_of(table) == weights_of([{"label": 1, "features": features}])


def test_the_index_of_a_dataframe_is_no_feature():
    frame = pd.DataFrame({"ad": ["a", "b"], "label": [1, 0]}, index=["x", "y"])
    assert [name for name, _ in weights_of(frame)] == ["ad=a", "ad=b"]


def test_a_bad_row_of_a_frame_is_named_and_nothing_is_learned():
    model, frame = Model(), pl.DataFrame({"x": [1.0] * 99_999 + [float("inf")], "label": 1})
    with pytest.raises(InvalidInput, match="row 100000, column 1, field 'x': 'inf'"):
        model.learn_many(frame)
    with pytest.raises(InvalidInput, match="column x"):
        model.learn_many(pd.DataFrame({"x": [1, "a"], "label": 1}))
    with pytest.raises(InvalidInput, match="only to a table"):
        model.learn_many(EVENTS, label="y")
    assert model.events == 0


def test_the_examples_in_the_python_guide_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs = {"click": [1, 0], "country": ["DE", "FR"], "device": ["phone", "tv"], "ad": ["a", "b"]}
    pl.DataFrame(logs | {"view_id": ["x", "y"]}).write_parquet("march.parquet")
    guide, names = (Path(__file__).parents[1] / "docs/python.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), names)
    assert (Model.load("ads.snapshot").events, names["model"].events) == (1, 3)
    assert "context.device=tv * ad=b" in names["model"].weights
