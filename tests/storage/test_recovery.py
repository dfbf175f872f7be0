"""What a start makes of a data folder: sound, damaged, foreign or fuzzed."""

import json
import os
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
import pytest
import xxhash

from clickodds.errors import ClickoddsError, InvalidSettings, StorageError, Unavailable
from clickodds.formats import Format
from clickodds.model import snapshot
from clickodds.model.learner import Learner
from clickodds.service import records, retention
from clickodds.service.checkpoint import LENGTH
from clickodds.service.impressions import Impression, Shown
from clickodds.storage import frames
from clickodds.storage.interfaces import Payload
from local import event, learn, learned, opened

ALL = set(range(1, 10))
SEEDS = int(os.environ.get("CLICKODDS_TEST_SEEDS", "25"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """As a kill leaves it: events 1 to 3, a snapshot, 4 to 6, a snapshot, 7 to 9."""
    base = tmp_path_factory.mktemp("original")
    with opened(base / "live", max_gap=1e9, join_window=1e9) as service:
        service.track([Impression("i", b"{}", (Shown("", b'{"a": "b"}', 0.5),))]).result()
        service.learn(json.dumps(event(1)).encode(), Format(), records.Claim("k", b"d")).result()
        for numbers in ([2, 3], [4, 5, 6]):
            learn(service, *numbers)
            service.snapshots.take("manual")
        learn(service, 7, 8, 9)
        return shutil.copytree(base / "live", base / "killed")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def newest(folder, suffix):
    return max(folder.glob(f"*/*{suffix}"))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def spoil(folder, *numbers):
    """Flip a bit in the records of some events."""
    for number in numbers:
        segment = newest(folder, ".log")
        flip(segment, segment.read_bytes().index(b'"e%d"' % number))


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("*/*")}


def refusal(folder, **settings):
    """Why it does not start. No file may change."""
    before = contents(folder)
    with pytest.raises(ClickoddsError) as caught, opened(folder, **settings):
        pass
    assert before.items() <= contents(folder).items()
    return str(caught.value)


def model_bytes(service):
    with service.snapshots.download() as file:
        return file.read()


def test_restarts_and_snapshots_change_no_bit_of_the_model(folder, tmp_path):
    with opened(shutil.copytree(folder, tmp_path / "unbroken")) as service:
        learn(service, *range(10, 16))
        expected = model_bytes(service)
    for first in (10, 13):
        with opened(folder) as service:
            for number in range(first, first + 3):
                learn(service, number)
                service.snapshots.take("interval")
    with opened(folder) as service:
        assert model_bytes(service) == expected and learned(service) == set(range(1, 16))


def test_a_first_run_has_the_state_that_its_journal_gives(tmp_path):
    with opened(tmp_path / "first") as service:
        learn(service, 1)
        with opened(shutil.copytree(tmp_path / "first", tmp_path / "copy")) as replayed:
            assert replayed.digest() == service.digest()


def test_clients_race_snapshots_and_the_journal_is_trimmed(tmp_path):
    with opened(tmp_path, snapshot_log_bytes=10_000, snapshot_interval=0.01) as service:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: learn(service, *range(n, n + 500)), range(0, 4000, 500)))
        for _ in range(3):
            service.snapshots.take("interval")
    assert len(list(tmp_path.glob("snapshots/*.state"))) == 3
    assert sum(path.stat().st_size for path in tmp_path.glob("journal/*")) < 1000
    with opened(tmp_path) as service:
        assert learned(service) == set(range(4000))


@pytest.mark.parametrize("suffix", [".snapshot", ".state", ".json"])
@pytest.mark.parametrize("harm", ["cut", "flip", "pickle"])
def test_a_damaged_snapshot_is_rebuilt_loudly_and_kept(folder, caplog, suffix, harm):
    path = newest(folder, suffix)
    if harm == "flip":
        flip(path, -1)
    else:
        path.write_bytes(path.read_bytes()[:-9] if harm == "cut" else pickle.dumps({"a": 1}))
    model = path.with_suffix(".snapshot").read_bytes()
    with opened(folder) as service:
        assert learned(service) == ALL
        for _ in range(4):
            service.snapshots.take("interval")
    assert path.stem in caplog.text and "damaged" in caplog.text
    assert [kept.read_bytes() for kept in path.parent.glob(f"{path.stem}.snapshot*")] == [model]


def test_it_never_starts_with_less_than_it_had(folder):
    flip(newest(folder, ".snapshot"), -1)
    journal = shutil.move(folder / "journal", folder.parent)
    assert "the log ends before it" in refusal(folder)
    flip(min(folder.glob("*/*.snapshot")), -1)
    shutil.rmtree(folder / "journal")
    assert "no log to rebuild" in refusal(folder)
    shutil.rmtree(folder / "snapshots")
    shutil.copytree(journal, folder / "journal", dirs_exist_ok=True)
    min(folder.glob("journal/*")).unlink()
    assert "the journal starts at record" in refusal(folder)


def test_snapshots_alone_are_a_backup(folder, caplog):
    shutil.rmtree(folder / "journal")
    with opened(folder) as service:
        learn(service, 10)
        assert learned(service) == {1, 2, 3, 4, 5, 6, 10}
    assert "no journal" in caplog.text


def test_a_torn_tail_is_kept_aside(folder):
    segment = newest(folder, ".log")
    whole = segment.read_bytes()
    segment.write_bytes(whole[:-5])
    with opened(folder) as service:
        assert learned(service) == ALL - {9} and not service.trouble
    assert segment.read_bytes() + newest(folder, ".torn").read_bytes() == whole[:-5]


@pytest.mark.parametrize("lost", [{7}, {8}, {7, 8}])
def test_damage_inside_the_journal_stops_learning_until_it_is_skipped(folder, lost):
    spoil(folder, *lost)
    before = contents(folder)
    with opened(folder) as service:
        assert learned(service) == set(range(1, min(lost)))
        with pytest.raises(Unavailable, match="damaged on the disk") as caught:
            learn(service, 10)
    assert contents(folder) == before
    position = str(caught.value).rpartition("--skip-record ")[2].strip("`")
    with opened(folder, skip_record=position) as service:
        learn(service, 10)
    with opened(folder) as service:
        assert learned(service) == ALL - lost | {10}


def test_a_record_that_breaks_the_fold_leaves_no_half_change(folder, monkeypatch):
    def break_after_the_tenth(learner, batch, real=Learner.learn):
        real(learner, batch)
        if learner.events == 10:
            raise IndexError("a bug")

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", break_after_the_tenth)
        with opened(folder) as service:
            position = service.digest()["position"] + 1
            with pytest.raises(Unavailable, match=f"a bug.*--skip-record {position}"):
                learn(service, 10)
            assert learned(service) == ALL
        with opened(folder) as service:
            assert learned(service) == ALL and f"--skip-record {position}" in service.unready
    with opened(folder, skip_record=[position]) as service:
        learn(service, 11)
        assert learned(service) == ALL | {11}


def test_a_record_that_is_yet_to_come_cannot_be_skipped(folder):
    with pytest.raises(InvalidSettings, match="the log ends at"), opened(folder, skip_record=[99]):
        pass


def test_newer_formats_are_refused(folder, monkeypatch):
    path = newest(folder, ".snapshot")
    sound, frozen = path.read_bytes(), snapshot.freeze(snapshot.read(path))
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "FORMAT", 2)
        frozen.write(path)
    assert "format 2" in refusal(folder)
    path.write_bytes(sound)
    monkeypatch.setattr(records, "FOLD_VERSION", 0)
    assert "fold version 1" in refusal(folder)
    (folder / "format").write_text("2\n")
    assert "upgrade clickodds" in refusal(folder)


def test_a_folder_that_is_a_file_is_refused(folder):
    with pytest.raises(StorageError, match="as --data-dir"), opened(folder / "format"):
        pass


def test_only_its_own_leftovers_are_removed(folder):
    theirs = [folder / ".tmp-notes", folder / "snapshots" / "notes.incoming"]
    ours = [folder / ".tmp0123456789abcdef", folder / "snapshots" / ".tmpAb12Cd"]
    for path in theirs + ours:
        path.touch()
    with opened(folder):
        pass
    assert [path for path in theirs + ours if path.exists()] == theirs


@pytest.mark.parametrize("seed", range(3))
def test_no_deleting_of_snapshots_prevents_a_restart(folder, tmp_path, seed):
    chance = random.Random(seed)
    with opened(folder) as service:
        snapshots, catalog = service.snapshots, service.node.catalog
        for number in range(10, 18):
            learn(service, number)
            if chance.random() < 0.5:
                snapshots.restore(chance.choice(catalog.listed).id)
            for _ in range(2):
                snapshots.take(chance.choice(["manual", "interval"]))
            for _ in range(chance.randint(1, 4)):
                snapshots.delete(chance.choice(catalog.listed).id)
            with opened(shutil.copytree(folder, tmp_path / str(number))) as restarted:
                assert restarted.digest() == service.digest() and not restarted.trouble


def test_retention_thins_out_over_a_day():
    listed = []
    for minute in range(3 * 24 * 60):
        reason = "manual" if minute == 5 else "replaced" if minute < 30 else "interval"
        time = datetime.fromtimestamp(60 * minute, UTC)
        listed.insert(0, retention.SnapshotInfo(str(minute), time, reason, 0, 0, 0, 0, 0, "", {}))
        keep = retention.kept(listed, time.timestamp())
        listed = [info for info in listed if info.id in keep]
    old = [int(info.id) for info in listed if info.reason != "interval"]
    assert old == [*range(29, 19, -1), 5]
    ages = [minute - int(info.id) for info in listed if info.reason == "interval"]
    assert ages == [0, 1, 2, 14, 29, 44, 59, 74, *range(239, 28 * 60, 240)]


def mangled(data, chance):
    at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 8, 200])
    filling = chance.choice([b"", bytes(size), chance.randbytes(size), data[:size]])
    return data[:at] + filling + chance.choice([data[at + size :], data[at:], b""])


def wrong(value, chance):
    """A decoded value with one part replaced."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = wrong(value[key], chance)
        return value
    return chance.choice([None, -1, 0, 2**63, 1e308, "", "0001-01-01T00:00:00", [], {}, True])


def forged(path, chance):
    """The file with wrong contents, under checksums that are right."""
    data, pack = path.read_bytes(), msgspec.msgpack

    def change(encoded, codec):
        if chance.random() < 0.3:
            return mangled(encoded, chance)
        return codec.encode(wrong(codec.decode(encoded), chance))

    if path.suffix == ".json":
        return change(data, msgspec.json)
    if path.suffix == ".state":
        pages = []
        while length := LENGTH.unpack_from(data)[0]:
            pages.append(data[8 : 8 + length])
            data = data[8 + length :]
        at = chance.randrange(len(pages))
        pages[at] = change(pages[at], pack)
        framed = b"".join(LENGTH.pack(len(page)) + page for page in [*pages, b""])
        return framed + xxhash.xxh3_64_digest(b"".join(pages))
    found, pieces = list(frames.whole_frames(data)), []
    victim = chance.choice(found)
    for frame in found:
        position, time, head, body = frame.entry
        if frame is victim:
            head, body, position, time = chance.choice(
                [
                    (change(head, pack), body, position, time),
                    (head, mangled(body, chance), position, time),
                    (head, body, chance.choice([0, position + 1, 2**64 - 1]), time),
                    (head, body, position, chance.choice([-1.0, float("inf"), float("nan")])),
                ]
            )
        pieces += [frames.header(position, frame.synced, time, Payload(head, body)), head, body]
    return b"".join(pieces)


@pytest.mark.parametrize("suffix", [".log", ".state", ".json"])
@pytest.mark.parametrize("checksums", ["broken", "valid"])
def test_fuzzed_files_give_a_clear_error_or_a_sound_state(original, tmp_path, suffix, checksums):
    for seed in range(SEEDS):
        chance, folder = random.Random(seed), shutil.copytree(original, tmp_path / str(seed))
        path = newest(folder, suffix)
        data = forged(path, chance) if checksums == "valid" else mangled(path.read_bytes(), chance)
        path.write_bytes(data)
        try:
            with opened(folder) as service:
                events = service.summary()["events"]
                assert events >= 6
                if checksums == "broken":
                    assert learned(service) == set(range(1, events + 1))
                    assert events == 9 or suffix == ".log"
                learn(service, 10)
                service.snapshots.take("manual")
        except ClickoddsError as error:
            assert "--skip-record" in str(error) or "upgrade clickodds" in str(error), seed
        shutil.rmtree(folder)
