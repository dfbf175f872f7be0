"""/learn and /predict: replies, formats and refusals."""

import csv
import gzip
import io
import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickodds.server.options import TABLE_OPTIONS
from wire import refused, request, together

EVENT = {"label": 1, "context": {"country": "DE"}, "features": {"ad": "a17", "price": 129.9}}
CSV, NDJSON = {"content-type": "text/csv"}, {"content-type": "application/x-ndjson"}


def stream(count, seed=0):
    draw = random.Random(seed)
    ads = [draw.randrange(20) for _ in range(count)]
    return [
        {
            "label": int(draw.random() < ad / 30),
            "features": {"ad": f"a{ad}", "price": round(draw.uniform(1, 200), 2)},
        }
        for ad in ads
    ]


def model_bytes(server):
    return server.get("/model/snapshot").raise_for_status().content


def reset(server, model):
    server.put("/model/snapshot", content=model).raise_for_status()


def test_replies_have_the_promised_shapes(node):
    assert node.learn(EVENT) == {"learned": 1, "events": 1, "probability": 0.5}
    expected = node.post("/predict", json=EVENT).json()
    assert expected.keys() == {"probability"} and expected["probability"] > 0.5
    assert node.post("/predict", json=[EVENT | {"label": "maybe"}] * 2).json() == {
        "probabilities": [expected["probability"]] * 2
    }
    loss = pytest.approx(-math.log(expected["probability"]))
    assert node.learn([EVENT]) == {"learned": 1, "events": 2, "log_loss": loss}
    assert node.learn([]) == {"learned": 0, "events": 2, "log_loss": None}
    assert node.post("/predict", json=[]).json() == {"probabilities": []}


def test_ranking_and_feedback_have_the_promised_shapes(node):
    node.learn([{"label": n % 2, "features": {"id": "ba"[n % 2]}} for n in range(50)])
    ask = {"candidates": [{"id": id} for id in "bca"], "top": 2, "impression_id": "shapes"}
    reply = node.post("/rank", json=ask).json()
    assert [(slot["id"], slot["propensity"]) for slot in reply["ranking"]] == [("a", 1), ("c", 1)]
    assert reply["tracked"] is True
    click = {"impression_id": "shapes", "candidate": "a", "label": 1}
    joined = node.post("/feedback", json=[click, click, {"impression_id": "other"}]).json()
    assert joined == {"joined": 1, "duplicate": 1, "unknown": 1}
    refused(node.post("/rank", json=ask, headers=CSV), 415)
    refused(node.post("/feedback?label=1", json=click), 422)


def test_every_format_gives_the_same_model(node, empty):
    events, blank = stream(50), empty()
    rows = [(e["label"], e["features"]["ad"], e["features"]["price"]) for e in events]

    def lines(pattern, top=""):
        return top + "".join(pattern.format(*row) + "\n" for row in rows)

    node.learn(events)
    weights, scores = node.weights(), node.post("/predict", json=events).json()
    table = lines("{},{},{}", "label,ad,price\n")
    for media_type, query, text in [
        (None, "", json.dumps(events)),
        ("application/x-www-form-urlencoded", "", json.dumps(events, indent=1)),
        ("Application/JSON; charset=UTF-8", "", "\ufeff" + json.dumps(events)),
        ("application/x-ndjson", "", "\r\n".join(map(json.dumps, events))),
        ("text/x-vw", "", lines("{} | ad:{} price:{}")),
        ("text/csv; charset=utf-8", "", table),
        ("text/csv", "label=y&ignore=n&ignore=m", lines("7,{},{},{},8", "n,y,ad,price,m\n")),
        ("text/csv", "no-header&columns=label,ad,price&delimiter=\\t", lines("{}\t{}\t{}")),
        ("text/csv", "format=whitespace&header", table.replace(",", "  ")),
        ("text/csv", "skip=1&decimal=,", "Log\n" + table.replace(",", ";").replace(".", ",")),
        ("text/csv", "label=last&positive=y1", lines("{1},{2},y{0}", "ad,price,bought\n")),
        ("text/tab-separated-values", "", table.replace(",", "\t")),
    ]:
        zipped = len(query) % 2
        sent = {
            "content": gzip.compress(text.encode()) if zipped else text,
            "headers": {"content-encoding": "gzip" if zipped else "identity"}
            | ({"content-type": media_type} if media_type else {}),
        }
        reset(node, blank)
        assert node.post(f"/learn?{query}", **sent).json().get("learned") == 50, text[:40]
        assert node.weights() == weights, text[:40]
        assert node.post(f"/predict?{query}", **sent).json() == scores, text[:40]


def test_libsvm_and_the_other_table_options(node):
    node.post(
        "/learn", content="+1 qid:3 7:1 # c\n\n-1\n", headers={"content-type": "text/x-libsvm"}
    )
    table = "label,w,land,café\n1,3,DE,x\n".encode("cp1252")
    node.post("/learn?weight=w&context=land&encoding=Windows-1252", content=table, headers=CSV)
    node.post(
        "/learn", content=b"label,\xe8\n1,x\n", headers={"content-type": "text/csv;charset=latin1"}
    )
    assert node.model()["events"] == 4
    assert {"7", "context.land=DE", "café=x", "è=x"} <= node.weights()["weights"].keys()


@pytest.mark.parametrize(
    "query",
    [
        *("name=parquet", "format=parquet", "format=json", "file=model.snapshot", "labl=y"),
        *("encoding=../utf_8x", "encoding=punycode", "encoding=zlib", "encoding=undefined"),
        *("encoding=aliases", "encoding=utf-16", "encoding=mbcs", "encoding=%00"),
        *("skip=-1", "skip=9", "skip=1e30", f"skip={10**30}", "skip=x", "header=maybe"),
        *("delimiter=", "delimiter=%22", "delimiter=%0A", "delimiter=é", "decimal=x"),
        *("columns=a", "columns=a%0Ab", "label=%FF", "label=*", "weight=label", "context=[z-a]"),
        pytest.param("ignore=" + "a," * 5000, id="long"),
    ],
)
def test_a_bad_table_option_is_refused(started, query):
    headers = CSV | {"idempotency-key": "bad option"}
    reply = started("journal").post(f"/learn?{query}", content="label,a\n1,x\n", headers=headers)
    assert reply.status_code in (400, 422), reply.text
    refused(reply, reply.status_code)


VALUES = st.sampled_from(
    [
        "",
        "1",
        "2",
        "last",
        "label",
        "a",
        "a,b,c",
        "*",
        ",",
        ";",
        " ",
        "true",
        "false",
        "tsv",
        "utf-7",
    ]
)


@settings(max_examples=200)
@given(
    st.sampled_from(["/learn", "/predict"]),
    st.dictionaries(st.sampled_from([*TABLE_OPTIONS]), VALUES | st.text(max_size=3), max_size=2),
    st.sampled_from(["", "label,a,b\n", "label;a\n1;"]),
    st.text('01a,;."\t\r\n é', max_size=12) | st.just("1,x,2.5\n"),
)
def test_no_table_and_no_options_cause_a_5xx(started, path, options, top, rows):
    reply = started("journal").post(path, params=options, content=top + rows, headers=CSV)
    assert reply.status_code in (200, 400, 422), reply.text


def test_unknown_types_and_bad_gzip_are_refused(local):
    refused(local.post("/learn", content="x", headers={"content-type": "text/html"}), 415)
    refused(local.post("/learn", json=EVENT, headers={"content-encoding": "br"}), 415)
    whole = gzip.compress(json.dumps(EVENT).encode())
    for body in (b"", b"{}", whole[:-3], whole[:-8] + bytes(8), whole + b"rubbish"):
        refused(local.post("/learn", content=body, headers={"content-encoding": "gzip"}), 400)
    refused(local.post("/learn?label=y", json=EVENT), 422)
    refused(local.post("/learn?explain=true", json=EVENT), 422)
    assert local.model()["events"] == 0


def having(features):
    return f'{{"label": 1, "features": {features}}}'


BAD = {
    '{"label": 2}': "label",
    '{"label": "maybe"}': "label",
    '{"label": null}': "label",
    '{"features": {"a": "b"}}': "label",
    '{"label": 1, "weight": -1}': "weight",
    '{"label": 1, "weight": 1e31}': "weight",
    '{"label": 1, "feature": {}}': "feature",
    having('{"x": 1e200}'): "x",
    having('{"x": 1e999}'): "x",
    having('{"x": ' + "9" * 400 + "}"): "x",
    having('{"x": NaN}'): None,
    having('"text"'): "features",
    having('{"x": "' + "y" * 8193 + '"}'): "x",
    having('{"x":' * 17 + "1" + "}" * 17): ...,
    having("[" * 5000 + "]" * 5000): None,
    having('{"x": "\\ud800"}'): None,
    json.dumps(
        {"label": 1} | {k: [f"{k}{n}" for n in range(400)] for k in ("context", "features")}
    ): ...,
    '{"label": 1} {"label": 0}': None,
    '{"label": 1': None,
}


def test_a_bad_event_is_refused_alike_on_both_ways_in_and_changes_nothing(node):
    node.learn(EVENT)
    before = model_bytes(node)
    for text, field in BAD.items():
        for path in ("/predict", "/learn"):
            short = node.post(path, content=text)
            chunked = node.post(path, content=iter([text.encode()]))
            assert (short.status_code, short.json()) == (chunked.status_code, chunked.json())
        assert short.status_code in (400, 422), text[:60]
        assert field is ... or refused(short, short.status_code).get("field") == field, text[:60]
    assert model_bytes(node) == before
    assert "'features'" in node.post("/learn", json={"label": 1, "featurs": {}}).json()["detail"]
    assert node.learn(EVENT)["events"] == 2


def test_bad_events_do_not_affect_those_that_arrive_with_them(node):
    good = json.dumps(EVENT)
    wide = json.dumps(EVENT | {k: [f"{k}{n}" for n in range(300)] for k in ("context", "features")})
    texts = [text for bad in BAD for text in (good, bad, good)] + [wide] * 3
    for path in ("/predict", "/learn"):
        answers = together(node, [request(path, text.encode()) for text in texts])
        for text, answer in zip(texts, answers, strict=True):
            if text in BAD or path == "/predict":
                assert answer.json() == node.post(path, content=text).json()
    counts = [a.json()["events"] for t, a in zip(texts, answers, strict=True) if t not in BAD]
    assert sorted(counts) == list(range(1, 2 * len(BAD) + 4))


def test_a_late_bad_value_is_named_and_changes_nothing(node):
    before, bad = model_bytes(node), {"label": 0, "features": {"price": 1e200}}
    for count in (2, 20_000):
        events = [EVENT] * count + [bad]
        for path in ("/learn", "/predict"):
            problem = refused(node.post(path, json=events), 422, "invalid-input")
            assert (problem["event"], problem["field"]) == (count, "price")
        text = "\n".join(map(json.dumps, events))
        assert node.post("/learn", content=text, headers=NDJSON).json()["line"] == count + 1
        table = "label,a\n" + "1,x\n" * count + "2,x\n"
        assert node.post("/learn", content=table, headers=CSV).json()["line"] == count + 2
    assert model_bytes(node) == before


def test_a_long_list_is_read_as_a_whole_one_would_be(local):
    tricky = {"features": {"a": '"},{"' * 9, "b": "é},{"}, "label": [{}, {}, {"x": [{}, {}]}]}
    local.learn([tricky | {"label": 1}, EVENT])
    pair = local.post("/predict", json=[tricky, EVENT]).json()["probabilities"]
    events = [tricky, EVENT] * 4000
    for indent in (None, 1):
        text = json.dumps(events, indent=indent, ensure_ascii=False)
        assert local.post("/predict", content=text).json()["probabilities"] == pair * 4000
        broken = text[: text.rindex("129.9")] + "!}}]"
        with pytest.raises(json.JSONDecodeError) as expected:
            json.loads(broken)
        problem = refused(local.post("/predict", content=broken), 400, "malformed")
        assert (problem["line"], problem["column"]) == (expected.value.lineno, expected.value.colno)
    assert local.post("/predict", json=[*events, {"typo": 1}]).json()["event"] == 8000
    late = [*events, {"impression_id": "late in a list"}]
    assert local.post("/predict", json=late).json()["tracked"] is True


def test_the_spellings_of_a_label_train_alike(node, empty):
    blank, models = empty(), set()
    for label in (0, -1, False):
        reset(node, blank)
        node.learn(EVENT | {"label": label})
        models.add(model_bytes(node))
    assert len(models) == 1


@pytest.mark.parametrize("rule", ["auto", "plain"])
def test_extreme_values_leave_everything_finite(node, empty, rule):
    reset(node, empty(rule=rule))
    for label, weight, x in [(1, 1, 1e-200), (0, 1, 1), (1, 1e-300, 1), (1, 1, 1e30), (0, 1, 1e30)]:
        before = node.weights()["weights"].get("x")
        event = {"label": label, "weight": weight, "context": {"x": x}, "features": {"x": x}}
        assert 0 < node.learn(event)["probability"] < 1
    assert node.weights()["weights"]["x"] < before
    assert all(map(math.isfinite, node.weights()["weights"].values()))
    assert math.isfinite(node.model()["metrics"]["lifetime"]["log_loss"])


def test_weights_stand_for_repeats(node):
    draw, blank = random.Random(1), model_bytes(node)
    clicks = [draw.random() < 0.01 for _ in range(100_000)]
    kept = [click for click in clicks if click or draw.random() < 0.1]
    node.learn([{"label": click, "weight": 1 if click else 10} for click in kept])
    assert node.post("/predict", json={}).json()["probability"] == pytest.approx(0.01, rel=0.35)
    assert node.model()["metrics"]["lifetime"]["click_rate"] == pytest.approx(0.01, rel=0.15)
    margins = []
    for events in ([{"label": 0}] * 1000, {"label": 0, "weight": 1000}):
        reset(node, blank)
        node.learn(events)
        margins.append(node.post("/predict?explain", json={}).json()["margin"])
    assert 1.25 * margins[0] < margins[1] < math.log(0.01)


def test_units_and_an_outlier_do_not_matter(node):
    draw, blank, losses = random.Random(2), model_bytes(node), []
    prices = [draw.uniform(20, 200) for _ in range(4000)]
    labels = [draw.random() < price / 250 for price in prices]
    for values in (prices, [100 * p for p in prices], [*prices[:50], 1e9, *prices[51:]]):
        reset(node, blank)
        node.learn(
            [{"label": y, "features": {"p": x}} for y, x in zip(labels, values, strict=True)]
        )
        losses.append(node.model()["metrics"]["lifetime"]["normalized_entropy"])
    assert max(losses) < 0.95 and max(losses) - min(losses) < 0.02


def test_batching_and_saving_do_not_change_the_model(node):
    events, blank = stream(1000), model_bytes(node)
    node.learn(events)
    whole = model_bytes(node)
    reset(node, blank)
    for index, event in enumerate(events):
        node.learn(event)
        if index < 5:
            node.post("/snapshots").raise_for_status()
    assert model_bytes(node) == whole


def test_predicting_changes_nothing(node):
    node.learn(stream(100))
    before = model_bytes(node)
    queries = [{"features": {f"n{n}": "x", "price": 1e30, "ad": f"b{n}"}} for n in range(10_000)]
    assert len(node.post("/predict", json=queries).json()["probabilities"]) == 10_000
    node.post("/predict", json=queries[0]).raise_for_status()
    node.post("/predict?explain=true", json=queries[:9]).raise_for_status()
    assert model_bytes(node) == before


def test_contributions_add_up(node):
    node.learn([*stream(200), EVENT, {"label": 1, "features": {"bias": 3}}])
    queries = [EVENT, {"features": {"bias": 2, "new": "x"}}, {}]
    reply = node.post("/predict?explain=true", json=queries).json()
    assert (
        reply["probabilities"]
        == node.post("/predict?explain=0", json=queries).json()["probabilities"]
    )
    for query, item in zip(queries, reply["explanations"], strict=True):
        assert sum(item["contributions"].values()) == pytest.approx(item["margin"])
        assert 1 / (1 + math.exp(-item["margin"])) == pytest.approx(item["probability"])
        assert node.post("/predict?explain=true", json=query).json() == item
    assert "ad=a17" in reply["explanations"][0]["contributions"]
    refused(node.post("/predict?explain=perhaps", json={}), 422)


def test_awkward_text_is_one_feature_in_every_export(node):
    event = {"label": 1, "features": {"a": 'x:y|z \n"q" : 🙂'}}
    node.learn(event)
    (name,), score = node.weights()["weights"], node.post("/predict", json=event).json()
    table = node.get("/model/weights?format=csv").text
    assert [row[0] for row in csv.reader(io.StringIO(table))] == ["name", "bias", name]
    for model in (model_bytes(node), node.get("/model/weights?format=text").content):
        reset(node, model)
        assert list(node.weights()["weights"]) == [name]
        assert node.post("/predict", json=event).json() == pytest.approx(score)


def test_keys_are_exact(node):
    for features in ('{"a": "b=c"}', '{"a=b": "c"}', '{"e": "\\u00e9"}', '{"e": "é"}'):
        node.post("/learn", content=having(features)).raise_for_status()
    assert node.model()["features"] == len(node.weights()["weights"]) == 3


def test_the_cap_on_keys_holds_and_the_signal_survives(node, empty):
    reset(node, empty(max_features=1000))
    rows = "".join(f"{n % 2} | id:u{n} ad:a{n % 2}\n" for n in range(100_000))
    node.post("/learn", content=rows, headers={"content-type": "text/x-vw"}).raise_for_status()
    summary = node.model()
    assert summary["features"] <= 1000 and summary["evictions"] > 0
    assert node.post("/predict", json={"features": {"ad": "a1"}}).json()["probability"] > 0.9


def test_criteo_is_learned_well_and_its_snapshot_predicts_the_same(node, server, data):
    sent = {"content": (data / "criteo.tsv").read_bytes(), "headers": CSV, "params": {"label": 1}}
    assert node.post("/learn", **sent).json()["learned"] == 34_247
    assert node.model()["metrics"]["lifetime"]["log_loss"] <= 0.491
    reset(server, model_bytes(node))
    assert (
        server.post("/predict", **sent).json()
        == node.post("/predict", **sent).raise_for_status().json()
    )
