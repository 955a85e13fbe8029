"""Disks that go wrong, for a worker's database (`"db"`) or its media (`"media"`). All this runs in the worker."""

import asyncio
import ctypes
import os
import resource
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestral_runtime import DirectoryMediaStore

NOBODY = 65534
_CLONE_NEWUSER, _CLONE_NEWNS = 0x10000000, 0x20000


def own_small_disks(folder):
    """Give both folders a small file system that only this process sees, where a user may do so."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if hasattr(libc, "unshare") and libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS) == 0:
        with suppress(PermissionError):
            for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
                Path("/proc/self", name).write_text(text)
            for part in ("db", "media"):
                Path(folder, part).mkdir()
                libc.mount(b"none", bytes(Path(folder, part)), b"tmpfs", ctypes.c_ulong(0), b"size=16m")


async def fill(_, path):
    """Fill the disk. Where it is not our own, a limit on the size of files stands in for that."""
    if path.is_mount():
        with suppress(OSError), (path / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


async def make_room(_, path):
    (path / "ballast").unlink(missing_ok=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.getrlimit(resource.RLIMIT_FSIZE)[1],) * 2)


async def give_up_root(_, folder):
    """Root may write anywhere. Call this once the modules are loaded, since another user may not read them."""
    with tempfile.TemporaryDirectory() as scratch:
        await DirectoryMediaStore(scratch).put(b"x")
    if os.geteuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
        os.setuid(NOBODY)


async def make_read_only(_, path):
    _chmod(path, 0o500)


async def make_writable(_, path):
    _chmod(path, 0o700)


def _chmod(folder, mode):
    for path in (folder, *folder.rglob("*")):
        path.chmod(mode)


async def submit_all(runtime, specs):
    async def lane(some):
        return [await runtime.submit_job(spec) for spec in some]

    return [job for jobs in await asyncio.gather(*(lane(specs[n::8]) for n in range(8))) for job in jobs]


async def restart_store(runtime):
    await runtime.store.aclose()
