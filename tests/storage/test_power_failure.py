"""A power failure, a kill, a failed fsync and a full disk, at every operation on the disk."""

import contextlib
import random
import shutil
import sys

import pytest

from clickodds.errors import ClickoddsError, OutcomeUnknown, StorageFull
from clickodds.model import snapshot
from clickodds.storage import journal
from clickodds.storage.interfaces import Payload
from disk import BAD_SYNC, FULL, KILL, NEED_ROOM, Disk, lay_out
from local import learn, learned, opened
from servers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in disk reads /proc")
ALL_LOST = (lambda: False, lambda old, new: old)
NAMES_ONLY = (lambda: True, lambda old, new: old)
NOTHING_LOST = (lambda: True, lambda old, new: new)


class User:
    """Makes calls, and knows what their answers have promised."""

    def __init__(self, fsync="always"):
        self.fsync = fsync
        self.possible = {frozenset()}  # The events that the model may hold.
        self.unsynced = set()  # What else it may hold after a power failure.
        self.kept, self.deleted, self.errors = {}, set(), []

    def promises(self):
        return self.possible | self.unsynced, set(self.kept), set(self.deleted)

    def everything(self, folder):
        """Append, rotate, snapshot, restore, prune and delete."""
        with self.trying(), opened(folder, fsync=self.fsync) as service:
            self.learn(service, 1, 2, 3)
            self.take(service, "manual")
            self.learn(service, 4)
            for id, events in list(self.kept.items()):
                self.change(lambda _, to=events: to, service.snapshots.restore, id)
            self.learn(service, 5)
            self.take(service, "interval")
            for id in list(self.kept):
                with self.trying():
                    del self.kept[id]
                    service.snapshots.delete(id)
                    self.deleted.add(id)
            self.learn(service, 6)
            assert learned(service) in self.possible

    def learn(self, service, *numbers):
        for number in numbers:
            self.change(lambda events, n=number: events | {n}, learn, service, number)

    def take(self, service, reason):
        with self.trying():
            id = service.snapshots.take(reason).id
            self.unsynced = set()
            if reason == "manual":
                self.kept[id] = learned(service)

    def change(self, effect, call, *arguments):
        before, after = self.possible, {effect(events) for events in self.possible}
        self.possible = before | after
        if self.fsync == "interval":
            self.unsynced |= before
        try:
            call(*arguments)
            self.possible = after
        except ClickoddsError as error:
            self.errors.append(error)
            if not isinstance(error, OutcomeUnknown):
                self.possible = before

    @contextlib.contextmanager
    def trying(self):
        try:
            yield
        except ClickoddsError as error:
            self.errors.append(error)


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 300)


@pytest.fixture
def recover(tmp_path, caplog):
    """Check that a service starts from an image, as promised, and learns on."""
    seen = []

    def check(image, promises):
        if (image, promises) in seen:
            return
        seen.append((image, promises))
        possible, kept, deleted = promises
        folder = lay_out(image, tmp_path / "after")
        caplog.clear()
        with opened(folder / "data") as service:
            assert not service.trouble
            events = learned(service)
            assert events in possible
            listed = {info.id for info in service.node.catalog.refresh()}
            assert kept <= listed and not deleted & listed
            for id in listed:
                snapshot.read(folder / "data" / "snapshots" / f"{id}.snapshot")
            learn(service, 100)
            assert learned(service) == events | {100}
        assert "ERROR" not in caplog.text
        shutil.rmtree(folder)

    return check


def by_chance(seed):
    chance = random.Random(seed)

    def tear(old, new):
        if len(new) < len(old):
            return chance.choice([old, new])
        start, stop = sorted(chance.randint(len(old), len(new)) for _ in range(2))
        return chance.choice([new, new[:stop], new[:start] + bytes(stop - start) + new[stop:]])

    return lambda: chance.random() < 0.5, tear


@contextlib.contextmanager
def stand_in(root, **options):
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.closing(Disk(root, patch, **options)) as disk,
    ):
        yield disk


def finished(image):
    """Without temporary files, so that images which differ only in those are checked once."""
    return {
        name: finished(contents) if isinstance(contents, dict) else contents
        for name, contents in image.items()
        if not name.startswith(".tmp")
    }


@pytest.mark.parametrize("fsync", ["always", "interval"])
def test_power_fails_at_every_operation(tmp_path, monkeypatch, recover, fsync):
    monkeypatch.setattr(journal, "SYNC_INTERVAL", float("inf"))
    user, chance, crashes = User(fsync), by_chance(1), []

    def watch():
        crashes.append((disk.image(*chance), user.promises()))
        for loss in (ALL_LOST, NAMES_ONLY):
            crashes.append((finished(disk.image(*loss)), user.promises()))

    with stand_in(tmp_path / "disk", watch=watch) as disk:
        user.everything(disk.root / "data")
        assert not user.errors and user.possible == {frozenset({1, 2, 3, 5, 6})}
        user.unsynced = set()
        watch()
        assert {"create", "write", "save", "replace", "unlink", "fsync"} <= set(disk.operations)
        for crash in crashes:
            recover(*crash)


@pytest.mark.parametrize("kind", [FULL, BAD_SYNC, KILL])
def test_a_fault_at_every_operation_and_then_a_power_failure(tmp_path, recover, kind):
    with stand_in(tmp_path / "rehearsal") as disk:
        User().everything(disk.root / "data")
    struck = NEED_ROOM if kind == FULL else {"fsync"}  # A kill just before one loses the most.
    # The folder's own name is synced once, by the start that creates it.
    for at in [at for at, name in enumerate(disk.operations) if name in struck and at > 1]:
        user = User()
        with stand_in(tmp_path / "disk", fault=(kind, at)) as disk:
            with contextlib.suppress(*[OSError] * (kind == KILL)):
                user.everything(disk.root / "data")
            if kind == FULL:
                assert all(
                    isinstance(error, StorageFull) or "No space" in str(error)
                    for error in user.errors
                )
            disk.fault = (None, None)
            # After a kill, that image is one that the sweep of power failures has seen.
            crashes = [] if kind == KILL else [(finished(disk.image(*ALL_LOST)), user.promises())]
            with opened(disk.root / "data") as service:
                assert learned(service) in user.possible
                # What the service shows after a restart is a promise too.
                user.possible = {learned(service)}
                user.kept = {
                    i.id: None for i in service.node.catalog.listed if i.reason == "manual"
                }
                crashes.append((finished(disk.image(*ALL_LOST)), user.promises()))
                user.learn(service, 7)
                assert 7 in learned(service)
                user.take(service, "manual")
                crashes.append((finished(disk.image(*ALL_LOST)), user.promises()))
            for crash in crashes:
                recover(*crash)
        shutil.rmtree(disk.root)


def test_a_failed_fsync_stops_writes_and_is_not_tried_again(tmp_path):
    user = User()
    with stand_in(tmp_path / "disk") as disk, opened(disk.root / "data") as service:
        learn(service, 1)
        disk.fault = (BAD_SYNC, len(disk.operations) + 2)
        user.learn(service, 2, 3)
        assert [error.kind for error in user.errors] == ["outcome-unknown", "unavailable"]
        assert "restart" in service.unready and learned(service) == {1}
    assert disk.operations[disk.fault[1] :] == ["fsync"]


def test_fsync_interval_syncs_by_itself(tmp_path, recover):
    with stand_in(tmp_path / "disk") as disk:
        with opened(disk.root / "data", fsync="interval") as service:
            learn(service, 1, 2)
            eventually(lambda: disk.image(*ALL_LOST) == disk.image(*NOTHING_LOST))
            image = disk.image(*ALL_LOST)
        recover(image, ({frozenset({1, 2})}, set(), set()))


def test_stopping_syncs_even_without_room_for_a_last_snapshot(tmp_path, monkeypatch, recover):
    monkeypatch.setattr(journal, "SYNC_INTERVAL", float("inf"))
    with stand_in(tmp_path / "disk") as disk:
        with opened(disk.root / "data", fsync="interval") as service:
            learn(service, 1)
            disk.fault = (FULL, 0)
        recover(disk.image(*ALL_LOST), ({frozenset({1})}, set(), set()))


def test_the_journal_has_whatever_a_snapshot_has(tmp_path, monkeypatch, recover):
    monkeypatch.setattr(journal, "SYNC_INTERVAL", float("inf"))
    with stand_in(tmp_path / "disk") as disk:
        with opened(disk.root / "data", fsync="interval") as service:
            learn(service, 1)
            service.snapshots.take("manual")
            image = disk.image(*ALL_LOST)
        del image["data"]["snapshots"]
        recover(image, ({frozenset({1})}, set(), set()))


def test_a_torn_tail_stays_cut(tmp_path):
    with stand_in(tmp_path / "disk") as disk:
        with opened(disk.root / "data") as service:
            learn(service, 1)
        with max(disk.root.glob("data/journal/*")).open("ab", buffering=0) as segment:
            segment.write(b"half a record")
        with opened(disk.root / "data"):
            assert disk.image(*ALL_LOST) == disk.image(*NOTHING_LOST)


def test_a_group_that_half_fitted_is_taken_back_for_good(tmp_path):
    with (
        stand_in(tmp_path / "disk") as disk,
        contextlib.closing(journal.Journal(disk.root / "journal", True)) as log,
    ):
        assert not list(log.replay(0))
        disk.fault = (FULL, len(disk.operations) + 1)
        with pytest.raises(StorageFull):
            log.append([Payload(b"fits", b""), Payload(b"does not", bytes(200))])
        assert list(disk.image(*ALL_LOST)["journal"].values()) == [b""]
