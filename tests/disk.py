"""A stand-in for the disk under a folder, which knows what a power failure could leave of it.

The files are real, and play the system's cache. Only fsync makes a file's contents, or a folder's
names, durable. The stand-in watches files instead of writes, so it sees those of Rust code too.
"""

import errno
import functools
import os
from pathlib import Path

import safetensors.numpy

FULL, BAD_SYNC, KILL = "full disk", "failed fsync", "kill"
NEED_ROOM = {"create", "write", "mkdir", "replace", "save"}


class Disk:
    """`fault` is a kind and the number of the operation that it strikes."""

    def __init__(self, root, patch, fault=(None, None), watch=lambda: None):
        root.mkdir()
        self.root, self.fault, self.watch = root.resolve(), fault, watch
        self.operations = []
        self._open, self._held = os.open, {}
        self._contents, self._names = {}, {}  # What is durable, by inode and by folder.
        self._dropped = {}  # The stretch of a file that a failed fsync has given up on.
        for name in ("mkdir", "replace", "unlink", "truncate", "ftruncate"):
            patch.setattr(os, name, functools.partial(self._change, name, getattr(os, name)))
        patch.setattr(os, "open", self._open_descriptor)
        patch.setattr(os, "write", functools.partial(self._write, os.write))
        patch.setattr(os, "fsync", self._fsync)
        patch.setattr(os, "posix_fadvise", self._uncache)
        patch.setattr(Path, "open", _opening(self, Path.open))
        save = safetensors.numpy.save_file
        patch.setattr(safetensors.numpy, "save_file", functools.partial(self._save, save))

    def image(self, keep_name, keep_data, folder=None):
        """The folder after a power failure, as nested dicts.

        `keep_name()` decides on each unsynced change to a folder, and `keep_data(old, new)` makes
        the contents of each file that has unsynced writes.
        """
        folder = folder or self.root
        old, new, image = self._names.get(folder, {}), self._list(folder), {}
        for name in sorted(old.keys() | new.keys()):
            inode = (
                new.get(name) if old.get(name) != new.get(name) and keep_name() else old.get(name)
            )
            if inode and (folder / name).is_dir():
                image[name] = self.image(keep_name, keep_data, folder / name)
            elif inode:
                synced, cached = self._contents.get(inode, b""), self._writable(inode)
                image[name] = synced if synced == cached else keep_data(synced, cached)
        return image

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)

    def operate(self, name, target):
        """Count an operation, and raise if it is to fail."""
        path = str(_path(target))
        if not path.startswith(str(self.root)) or path.endswith("/lock"):
            return
        self.watch()
        kind, at = self.fault
        now = len(self.operations)
        self.operations.append(name)
        if kind == FULL and now >= at and name in NEED_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if (kind == BAD_SYNC and now == at) or (kind == KILL and now >= at):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def _change(self, name, real, target, *rest, **options):
        self.operate(name, target)
        if name.endswith("truncate"):  # The system may have written what is being cut, unasked.
            inode = self._hold(_path(target))
            self._contents[inode] = self._writable(inode)
        return real(target, *rest, **options)

    def _open_descriptor(self, path, flags, *rest, **options):
        if flags & os.O_CREAT:
            self.operate("create", path)
        return self._open(path, flags, *rest, **options)

    def _write(self, real, descriptor, data):
        """Short, so that a fault can strike inside a record."""
        self.operate("write", descriptor)
        return real(descriptor, data[:100] if _path(descriptor).suffix == ".log" else data)

    def _save(self, real, parts, path, metadata):
        try:
            self.operate("save", path)
        except OSError as error:
            raise safetensors.SafetensorError(f"I/O error (os error {error.errno})") from None
        real(parts, path, metadata)

    def _fsync(self, descriptor):
        path = _path(descriptor)
        if not path.is_relative_to(self.root):
            return
        inode = self._hold(path)
        try:
            self.operate("fsync", path)
        except OSError:
            if path.is_file() and self.fault[0] != KILL:  # Linux marks the pages clean.
                self._dropped[inode] = len(self._contents.get(inode, b"")), path.stat().st_size
            raise
        if path.is_dir():
            self._names[path] = self._list(path)
        else:
            self._contents[inode] = self._writable(inode)

    def _uncache(self, descriptor, *_):
        if (inode := os.fstat(descriptor).st_ino) in self._dropped:
            start, stop = self._dropped.pop(inode)
            file = self._open(_path(descriptor), os.O_WRONLY)
            os.pwrite(file, bytes(max(min(stop, os.fstat(file).st_size) - start, 0)), start)
            os.close(file)

    def _writable(self, inode):
        """What the disk would have of a file if the system wrote all that it still means to."""
        file, (start, stop) = self._held[inode], self._dropped.get(inode, (0, 0))
        data = os.pread(file, os.fstat(file).st_size, 0)
        return data[:start] + bytes(len(data[start:stop])) + data[max(start, stop) :]

    def _list(self, folder):
        return {path.name: self._hold(path) for path in folder.iterdir() if path.name != "lock"}

    def _hold(self, path):
        """A file's inode. It is kept open, so that it outlives its name and is not reused."""
        inode = path.stat().st_ino
        if inode not in self._held:
            self._held[inode] = self._open(path, os.O_RDONLY)
        return inode


def _opening(disk, real):
    def open_file(path, mode="r", *rest, **options):
        file = real(path, mode, *rest, **options)
        if "w" in mode:
            try:
                disk.operate("write", path)
            except OSError:
                file.close()
                raise
        return file

    return open_file


def _path(target):
    return Path(f"/proc/self/fd/{target}").readlink() if isinstance(target, int) else Path(target)


def lay_out(image, folder):
    """Make a real folder of an image."""
    folder.mkdir()
    for name, contents in image.items():
        if isinstance(contents, dict):
            lay_out(contents, folder / name)
        else:
            (folder / name).write_bytes(contents)
    return folder
