"""The commands that work on files."""

import json
import math
import os
import pty
import random
import re
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn import metrics

from clickodds import Model
from clickodds.cli import main

COMMAND = [sys.executable, "-m", "clickodds"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in an empty folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["clickodds", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        if stop.value.code:
            raise stop.value
        return capsys.readouterr().out

    return run


@pytest.fixture
def clicks(tmp_path):
    """Rows of `ad, price, label` in clicks.csv."""
    chance = random.Random(1)
    pairs = [(chance.randrange(5), round(chance.uniform(-1, 1), 3)) for _ in range(400)]
    rows = [(f"a{ad}", x, int(chance.random() < 0.2 + ad / 10 + x / 5)) for ad, x in pairs]
    frame = pd.DataFrame(rows, columns=["ad", "price", "label"])
    frame.to_csv(tmp_path / "clicks.csv", index=False)
    return frame


def weights(path):
    model = Model.load(path)
    return {"bias": model.bias, **model.weights}


# file: flags, and the log loss of Vowpal Wabbit as it comes and tuned.
REAL = {
    "criteo.tsv": ("--label 1", 0.5081, 0.4863),
    "avazu.csv": ("--label click --ignore id", 0.4257, 0.4249),
    "ipinyou.libsvm": ("", 0.0570, 0.0540),
    "open-bandit-men.csv": (
        "--label click --ignore timestamp,propensity_score --ignore user-item_affinity_*",
        0.0433,
        0.0430,
    ),
    "a9a.libsvm": ("", 0.3322, 0.3322),
    "adult.data": ("--label last --positive >50K", 0.3491, 0.3165),
    "bank.csv": ("--label y --ignore duration", 0.2827, 0.2792),
    "elec.csv": ("--label class", 0.5535, 0.3257),
    "rcv1.vw": ("", 0.4293, 0.3518),
}


def test_real_files_train_as_they_are_and_as_well_as_with_tuned_vw(run, data):
    ratios = []
    for file, (flags, default, tuned) in REAL.items():
        loss = json.loads(run(f"train --json --out m {flags}", data / file))["log_loss"]
        assert loss <= 1.01 * default, file
        ratios.append(loss / tuned)
    assert statistics.geometric_mean(ratios) <= 1


@pytest.mark.parametrize(
    ("file", "events"), [("rcv1-zero-one-labels", 200), ("many-namespaces", 100)]
)
def test_real_vw_files_are_read(run, data, file, events):
    assert json.loads(run("train --json --out m", data / f"{file}.vw"))["events"] == events


def test_held_out_loss_on_a9a(run, data):
    run("train --out m", data / "a9a.libsvm")
    assert json.loads(run("evaluate --json m", data / "a9a-test.libsvm"))["log_loss"] <= 0.326


def test_full_batch_descent_reaches_the_textbook_weights(run, data):
    flags = "--rule plain --full-batch --decay none --rate 0.001 --l2 0 --init 1 --epochs 1000"
    run(f"train --label last {flags} --out m", data / "two-features.txt")
    assert weights("m") == pytest.approx({"bias": 5.43822, "1": 0.58606, "2": -0.78335}, abs=1e-5)
    report = json.loads(run("evaluate --json --label last m", data / "two-features.txt"))
    assert report["accuracy"] == 0.97


def test_decay_by_epoch_with_the_bounded_cost_matches_a_dict(run, clicks):
    flags = "--rule plain --decay epoch --t0 0.003 --rate 1 --loss bounded --l2 0 --epochs 5"
    printed, w = run(f"train clicks.csv --out m {flags}"), {}
    for epoch in range(5):
        loss = error = 0
        for ad, price, y in clicks.itertuples(index=False):
            x = {"bias": 1, f"ad={ad}": 1, "price": price}
            p = 1 / (1 + math.exp(-sum(w.get(name, 0) * x[name] for name in x)))
            slope = ((1 - y) / (1 + math.exp(1 - p)) - y / (1 + math.exp(p))) * p * (1 - p)
            for name in x:
                w[name] = w.get(name, 0) - math.sqrt(0.003 / (0.003 + epoch)) * slope * x[name]
            loss, error = loss - math.log(p if y else 1 - p) / 400, error + abs(p - y) / 400
        assert f"epoch {epoch + 1}: log loss {loss:.4f}, mean absolute error {error:.4f}" in printed
    assert weights("m") == pytest.approx(w, rel=1e-9)


def test_metrics_agree_with_scikit_learn(run, clicks, tmp_path):
    run("train clicks.csv --out m")
    clicks.loc[:99, "ad"], clicks["n"] = "new", clicks.index % 3 + 1
    clicks.to_csv("test.csv")
    y, weighted = clicks["label"], {"sample_weight": clicks["n"]}
    p = np.array(run("predict m test.csv").split(), float)
    report = json.loads(run("evaluate m test.csv --weight n --json --plot curves.png"))
    rate, loss = np.average(y, weights=clicks["n"]), metrics.log_loss(y, p, **weighted)
    expected = {
        "events": 400,
        "log_loss": loss,
        "normalized_entropy": loss / metrics.log_loss(y, [rate] * 400, **weighted),
        "calibration": np.average(p, weights=clicks["n"]) / rate,
        "rmse": metrics.root_mean_squared_error(y, p, **weighted),
        "accuracy": metrics.accuracy_score(y, p > 0.5, **weighted),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(y, p, **weighted), abs=1e-4)
    classes = [list(scores.values()) for scores in report["classes"].values()]
    assert np.allclose(
        classes, np.transpose(metrics.precision_recall_fscore_support(y, p > 0.5, **weighted))
    )
    assert report["unknown_share"]["ad"] == 0.25
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert f"{loss:.4f}" in run("evaluate m test.csv --weight n")


@pytest.mark.parametrize("order", ["shuffle", "sample"])
def test_a_random_order_learns_the_drawn_events(run, tmp_path, order):
    events = [
        {
            "label": int(i < 1000),
            "weight": 1 + i % 2,
            "features": {"tags": [f"t\n{i % 11}", "x" * 200], "n": i % 13},
            "context": {"geo": {"city": f"c{i % 7}"}} if i % 3 else None,
        }
        for i in range(3000)
    ]
    events[5]["features"] = {f"f{i}": "long" * 20 for i in range(5000)}
    (tmp_path / "e.json").write_text("\n".join(map(json.dumps, events)))
    run(f"train e.json --out m --order {order} --seed 7 --rule plain --epochs 2")
    model, chance = Model(rule="plain"), np.random.default_rng(7)
    for _ in range(2):
        drawn = chance.permutation(3000) if order == "shuffle" else chance.choice(3000, 3000)
        model.learn_many(events[index] for index in drawn)
    assert weights("m") == {"bias": model.bias, **model.weights}


def test_events_sorted_by_label_are_refused(run, clicks, tmp_path):
    clicks.sort_values("label").to_csv("sorted.csv")
    for files in ("sorted.csv", "sorted.csv sorted.csv"):
        with pytest.raises(SystemExit, match=r"sorted by label.*--order shuffle"):
            run(f"train {files} --out m")
    assert not (tmp_path / "m").exists()
    for flags in ("--order shuffle", "--order file", "--rule plain --full-batch"):
        assert "saved m" in run(f"train sorted.csv --out m {flags}")
    (tmp_path / "rare.vw").write_text("0 | a\n" * 50_000 + "1 | a\n" * 2)
    assert "saved m" in run("train rare.vw --out m")


def test_training_resumes_where_it_stopped(run, clicks):
    clicks[:150].to_csv("a.csv.gz")
    clicks[150:].to_parquet("b.parquet")
    run("train clicks.csv --out whole --crosses ad:price")
    run("train a.csv.gz b.parquet --out both --crosses ad:price")
    run("train a.csv.gz --out m --crosses ad:price")
    assert json.loads(run("train b.parquet --from m --out m --json"))["events"] == 250
    assert weights("m") == weights("both") == weights("whole")


def test_a_text_model_predicts_as_its_snapshot(run, clicks, tmp_path):
    run("train clicks.csv --out m --context ad")
    (tmp_path / "m.txt").write_text(run("export m --format text"))
    expected = Model.load("m").predict_many(clicks, context="ad")
    for model in ("m", "m.txt"):
        printed = run(f"predict {model} clicks.csv --context ad")
        assert list(map(float, printed.splitlines())) == pytest.approx(expected, abs=1e-6)
    assert len(json.loads(run("export m --top 3"))["weights"]) == 3


def test_the_commands_in_the_training_guide_run(run, clicks, tmp_path):
    logs = clicks.rename(columns={"label": "click"}).rename_axis("id")
    logs.to_csv("march.csv.gz")
    logs.to_csv("april.csv")
    logs.drop(columns="click").to_csv("today.csv", index=False)
    clicks[["price", "label"]].to_csv("points.txt", sep=" ", header=False, index=False)
    guide = (Path(__file__).parents[1] / "docs/training.md").read_text().replace("\\\n", "")
    printed = [run(line) for line in re.findall(r"^clickodds ([^>\n]+)", guide, re.MULTILINE)]
    assert len(printed) == 5 and all(printed)
    assert len(printed[2].split()) == len(clicks)


def test_a_forgotten_context_flag_is_noticed(run, clicks):
    run("train clicks.csv --out m --context ad")
    with pytest.raises(SystemExit, match=r"'ad' as context.*--context"):
        run("predict m clicks.csv")


def test_a_missing_label_column_does_not_shift_the_others(run, clicks):
    clicks[["label", "ad", "price"]].to_csv("with.csv", header=False, index=False)
    clicks[["ad", "price"]].to_csv("without.csv", header=False, index=False)
    run("train with.csv --label 1 --out m")
    with pytest.raises(SystemExit, match="--columns"):
        run("predict m without.csv")
    assert run("predict m without.csv --columns 2,3") == run("predict m with.csv")


def test_flags_beat_variables_which_beat_the_file(run, clicks, tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text('rule = "plain"\nrate = 0.3\nt0 = 3\nl2 = 0.3\nport = 1')
    monkeypatch.setenv("CLICKODDS_RATE", "0.2")
    monkeypatch.setenv("CLICKODDS_T0", "2")
    monkeypatch.setenv("CLICKODDS_CATEGORICAL", "a,b")
    run("train clicks.csv --out m --config c.toml --rate 0.1")
    expected = {"rule": "plain", "rate": 0.1, "t0": 2, "l2": 0.3, "categorical": ["a", "b"]}
    assert expected.items() <= Model.load("m").settings.items()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train clicks.csv bad.vw --out m", "bad.vw, line 2, column 1"),
        ("train empty.csv --out m", "empty.csv: there are no events"),
        ("train clicks.csv --out m --positive click", "no row has the label 'click'"),
        ("train clicks.csv --out m --rate 0", "rate: .*greater than 0"),
        ("train clicks.csv --out m --loss bounded", "loss: needs the rule plain"),
        ("train clicks.csv --out m --from m --rule plain", "cannot change"),
        ("train clicks.csv --out clicks.csv", "also a file to train on"),
        ("evaluate clicks.csv clicks.csv", "clicks.csv, line 1: neither a snapshot"),
    ],
)
def test_an_error_leaves_the_old_model(run, clicks, tmp_path, line, message):
    (tmp_path / "bad.vw").write_text("1 | a\n2 | b\n")
    (tmp_path / "empty.csv").write_text("ad,label\n")
    Model().save("m")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SystemExit, match=message):
        run(line)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_standard_input_for_several_epochs(run, clicks, tmp_path):
    run("train clicks.csv clicks.csv --out twice --rule plain")
    command = [*COMMAND, "train", "-", "--out", "m", "--epochs", "2", "--rule", "plain"]
    done = subprocess.run(
        command, input=(tmp_path / "clicks.csv").read_bytes(), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert weights("m") == weights("twice")


def test_a_closed_pipe_and_a_missing_file_leave_no_traceback(run, tmp_path):
    Model().save("m")
    (tmp_path / "e.vw").write_text("| a\n" * 500_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", "m", "e.vw"], **pipes) as process:
        assert process.stdout.readline() == b"0.5\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    done = subprocess.run([*COMMAND, "predict", "m", "gone.vw"], **pipes)
    assert (done.returncode, done.stderr) == (1, b"clickodds: gone.vw: No such file or directory\n")


def test_a_terminal_gets_a_progress_bar(run, clicks):
    screen, terminal = pty.openpty()
    command, names = [*COMMAND, "train", "clicks.csv", "--out", "m"], os.environ | {"TERM": "xterm"}
    subprocess.run(command, stderr=terminal, env=names, check=True)
    os.write(terminal, b".")
    assert b"100%" in os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split()[-1] for line in lines}


@pytest.mark.parametrize("command", ["train", "evaluate", "predict", "export"])
def test_help_loads_no_numba(command):
    assert {"cyclopts", "numba"} & imported(command, "--help") == {"cyclopts"}


def test_training_on_vw_text_loads_no_more_than_it_needs(run, tmp_path):
    (tmp_path / "e.vw").write_text("1 | a\n")
    assert {"numba", "pyarrow", "rich", "fastapi"} & imported("train", "e.vw", "--out", "m") == {
        "numba"
    }


# Text that every format can hold, and that none takes for a number or a boolean.
words = st.text("abé=中'.", max_size=4).map("x{}".format)
tables = st.lists(
    st.fixed_dictionaries(
        {
            "label": st.integers(0, 1),
            "1": st.none() | st.integers(-(2**62), 2**62),
            "2": st.none() | st.floats(-1e20, 1e20),
            "3": st.none() | words,
        }
    ),
    min_size=1,
    max_size=8,
)


BODIES = {
    "e.json": "application/json",
    "e.ndjson": "application/x-ndjson",
    "e.vw": "text/x-vw",
    "e.libsvm": "text/x-libsvm",
    "e.csv": "text/csv",
    "e.tsv": "text/csv",
}


def served(server, upload=None):
    """The weights in the server's snapshot."""
    if upload:
        server.put("/model/snapshot", content=upload).raise_for_status()
    Path("downloaded").write_bytes(server.get("/model/snapshot").content)
    return weights("downloaded")


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(tables, st.booleans())
def test_the_same_events_give_the_same_model_everywhere(run, tmp_path, server, rows, numeric):
    rows = [row | {"3": None} for row in rows] if numeric else rows
    events = [
        {"label": row["label"], "features": {k: row[k] for k in "123" if row[k] is not None}}
        for row in rows
    ]
    one_by_one, from_frame, frame = Model(), Model(), pl.DataFrame(rows)
    for event in events:
        one_by_one.learn(**event)
    expected = {"bias": one_by_one.bias, **one_by_one.weights}
    from_frame.learn_many(frame)
    assert {"bias": from_frame.bias, **from_frame.weights} == expected

    pairs = [(e["label"], " ".join(f"{k}:{v}" for k, v in e["features"].items())) for e in events]
    texts = {
        "e.json": json.dumps(events),
        "e.ndjson": "\n".join(map(json.dumps, events)),
        "e.vw": "\n".join(f"{label} | {features}" for label, features in pairs),
        "e.csv": frame.write_csv(),
        "e.tsv": frame.write_csv(separator="\t"),
        "e.txt": frame.write_csv(separator=" ", null_value='""'),
    }
    if numeric:
        texts["e.libsvm"] = "\n".join(f"{label} {features}" for label, features in pairs)
    for file, text in texts.items():
        (tmp_path / file).write_text(text)
    frame.write_parquet("e.parquet")
    for file in [*texts, "e.parquet"]:
        run(f"train {file} --out m")
        assert weights("m") == expected, file
    assert served(server, upload=(tmp_path / "m").read_bytes()) == expected

    Model().save("new")
    for file in texts.keys() & BODIES.keys():
        served(server, upload=(tmp_path / "new").read_bytes())
        reply = server.post("/learn", content=texts[file], headers={"Content-Type": BODIES[file]})
        assert reply.json()["learned"] == len(rows)
        assert served(server) == expected, file


def test_an_uncompressed_utf16_file_trains_as_utf8_does(tmp_path):
    text = "label,city\n" + "1,Zürich\n0,Köln\n" * 20
    for encoding in ("utf-8", "utf-16"):
        (tmp_path / f"{encoding}.csv").write_text(text, encoding)
        command = [*COMMAND, "train", f"{encoding}.csv", "--out", encoding]
        subprocess.run(command, cwd=tmp_path, check=True)
    assert dict(Model.load(tmp_path / "utf-16").weights) == dict(
        Model.load(tmp_path / "utf-8").weights
    )
