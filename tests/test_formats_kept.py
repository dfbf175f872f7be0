"""Files that each released format version wrote. They are never made anew."""

import json
import shutil
from pathlib import Path

import pytest

from clickodds import Model

VERSIONS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def sample(request):
    return request.param, json.loads((request.param / "expected.json").read_text())


def test_a_snapshot_predicts_as_it_did(sample):
    folder, expected = sample
    model = Model.load(folder / "model.snapshot")
    assert model.predict_many(expected["queries"]) == pytest.approx(expected["snapshot"])


def test_a_data_folder_left_by_a_killed_server_opens_whole(sample, serve, tmp_path):
    folder, expected = sample
    server = serve(shutil.copytree(folder / "data", tmp_path / "data"))
    assert server.weights()["weights"] == pytest.approx(expected["weights"], abs=1e-6)
    predicted = server.post("/predict", json=expected["queries"]).json()
    assert predicted["probabilities"] == pytest.approx(expected["folder"])
    retry = server.post(
        "/learn", json=expected["retry"], headers={"Idempotency-Key": "in-snapshot"}
    )
    assert retry.json()["events"] == 31
    clicks = [{"impression_id": "in-snapshot"}, {"impression_id": "in-journal", "candidate": "b"}]
    assert server.post("/feedback", json=clicks).json() == {
        "joined": 1,
        "duplicate": 1,
        "unknown": 0,
    }
    assert server.model()["events"] == expected["events"]
