"""Log loss on real files, beside River and Vowpal Wabbit: `python -m benchmarks.accuracy`.

Every learner makes one pass in file order, and scores each row before it learns it.
"""

import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(__file__).parents[1] / os.environ.get("CLICKODDS_TEST_DATA", "../shared/data")
VW_TUNINGS = [
    *(f"-l {rate}" for rate in (0.03, 0.1, 0.25, 0.5, 1, 2, 5)),
    *(f"--ftrl --ftrl_alpha {alpha}" for alpha in (0.02, 0.05, 0.1, 0.2, 0.5, 1)),
    "--coin",
]


class Dataset(NamedTuple):
    """clickodds is told only `label`, `positive` and `ignore`. The others get more help."""

    file: str
    label: str = ""
    positive: str = ""
    ignore: str = ""
    delimiter: str = ","
    header: bool = True
    numeric: str = ""  # The columns that hold quantities. All others hold categories.

    def flags(self) -> list[str]:
        given = {"--label": self.label, "--positive": self.positive, "--ignore": self.ignore}
        return [word for pair in given.items() if pair[1] for word in pair]


DATASETS = [
    Dataset("criteo.tsv", "1", delimiter="\t", header=False, numeric="[2-9],1[0-4]"),
    Dataset("avazu.csv", "click", ignore="id"),
    Dataset("ipinyou.libsvm"),
    Dataset(
        "open-bandit-men.csv", "click", ignore="timestamp,propensity_score,user-item_affinity_*"
    ),
    Dataset("a9a.libsvm"),
    Dataset("adult.data", "15", ">50K", header=False, numeric="1,3,5,11,12,13"),
    Dataset(
        "bank.csv",
        "y",
        ignore="duration",
        delimiter=";",
        numeric="age,balance,day,campaign,pdays,previous",
    ),
    Dataset("elec.csv", "class", numeric="*"),
    Dataset("rcv1.vw"),
]


class Row(NamedTuple):
    click: bool
    numbers: dict[str, float]
    others: dict[str, float]  # One-hot categories, and sparse values that need no scaling.


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split(","))


def read_rows(dataset: Dataset) -> Iterator[Row]:
    with (DATA / dataset.file).open(newline="") as file:
        if not dataset.label:
            for label, *words in map(str.split, file):
                pairs = (word.split(":") for word in words if ":" in word)
                yield Row(float(label) > 0, {}, {name: float(value) for name, value in pairs})
            return
        lines = list(csv.reader(file, delimiter=dataset.delimiter, skipinitialspace=True))
    names = lines.pop(0) if dataset.header else [str(at + 1) for at in range(len(lines[0]))]
    used = [name for name in names if name != dataset.label and not _matches(name, dataset.ignore)]
    numeric = {name for name in used if _matches(name, dataset.numeric)}
    for line in filter(None, lines):
        cells = dict(zip(names, line, strict=True))
        filled = [name for name in used if name and cells[name]]
        yield Row(
            cells[dataset.label] in ("1", "yes", dataset.positive),
            {name: float(cells[name]) for name in filled if name in numeric},
            {f"{name}={cells[name]}": 1.0 for name in filled if name not in numeric},
        )


def log_loss(rows: list[Row], probabilities: list[float]) -> float:
    clicks, p = np.array([row.click for row in rows]), np.clip(probabilities, 1e-15, 1 - 1e-15)
    return float(-np.log(np.where(clicks, p, 1 - p)).mean())


def base_rate(rows: list[Row]) -> float:
    return log_loss(rows, [statistics.fmean(row.click for row in rows)] * len(rows))


def river(rows: list[Row]) -> float:
    from river import linear_model, preprocessing

    scaler, model = preprocessing.StandardScaler(), linear_model.LogisticRegression()
    probabilities = []
    for row in rows:
        scaler.learn_one(row.numbers)
        features = scaler.transform_one(row.numbers) | row.others
        probabilities.append(model.predict_proba_one(features)[True])
        model.learn_one(features, row.click)
    return log_loss(rows, probabilities)


def _bucket(value: float) -> str:
    """The half-octave that a number falls in."""
    return f"{'-' * (value < 0)}b{math.floor(2 * math.log2(abs(value)))}" if value else "0"


def _write_vw(rows: list[Row], bucketed: bool, path: Path) -> None:
    with path.open("w") as file:
        for click, numbers, others in rows:
            buckets = {f"{name}={_bucket(value)}": 1.0 for name, value in numbers.items()}
            features = (buckets if bucketed else numbers) | others
            words = (f"{name}:{value}" for name, value in features.items())
            print(1 if click else -1, "|f", *words, file=file)


def _vw(path: Path, options: str) -> float:
    from vowpalwabbit import Workspace

    common = ["--data", str(path), "--loss_function", "logistic", "-b", "22", "--quiet"]
    model = Workspace(arg_list=[*common, *options.split()])  # It learns the file as it starts.
    loss: float = model.get_sum_loss() / model.get_weighted_examples()
    model.finish()
    return loss


def vw_default_and_tuned(rows: list[Row], folder: Path) -> tuple[float, float]:
    """Tuned is the best in hindsight of all tunings, on raw and on bucketed numbers."""
    raw, bucketed = folder / "raw.vw", folder / "bucketed.vw"
    paths = [raw, bucketed] if any(row.numbers for row in rows) else [raw]
    for path in paths:
        _write_vw(rows, path == bucketed, path)
    return _vw(raw, ""), min(_vw(path, options) for path in paths for options in VW_TUNINGS)


def clickodds(dataset: Dataset, folder: Path) -> float:
    command = [sys.executable, "-m", "clickodds", "train", str(DATA / dataset.file), "--json"]
    command += ["--out", str(folder / "model"), *dataset.flags()]
    return float(json.loads(subprocess.check_output(command))["log_loss"])


def run() -> str:
    """The results as a Markdown table."""
    if not DATA.is_dir():
        return f"Skipped: no real data in {DATA}; set CLICKODDS_TEST_DATA."
    losses = {}
    with tempfile.TemporaryDirectory() as name:
        for dataset in DATASETS:
            rows, folder = list(read_rows(dataset)), Path(name)
            peers = [base_rate(rows), river(rows), *vw_default_and_tuned(rows, folder)]
            losses[f"`{dataset.file}`"] = [*peers, clickodds(dataset, folder)]
    columns = zip(*losses.values(), strict=True)
    losses["geometric mean"] = [statistics.geometric_mean(column) for column in columns]
    table = [["file", "base rate", "River", "VW default", "VW tuned", "clickodds"], ["---"] * 6]
    table += [[name, *(f"{loss:.4f}" for loss in row)] for name, row in losses.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


if __name__ == "__main__":
    print(run())
