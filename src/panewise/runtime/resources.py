"""The cores and the memory that this process may use, which in a container are fewer than the machine has."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

_MANY_THREADS, _MOST_SCALE = 6, 3  # a chunk stays below the longest record
_AMPLE_MEMORY, _LARGE_BLOCK = 1 << 30, 31 << 20


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that it may run on, or its CPU quota rounded up if that is less."""
    cores = [os.cpu_count() or 1]
    if sys.platform == "linux":
        cores.append(len(os.sched_getaffinity(0)))
    for group in _cgroups(root, "cpu"):
        for quota in (_numbers(group / "cpu.max"), _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")):
            if len(quota) == 2:
                cores.append(math.ceil(quota[0] / quota[1]))
    return min(cores)


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _cgroups(root, "memory"):
        limits += _numbers(group / "memory.max", group / "memory.high", group / "memory.limit_in_bytes")
    return min(limits)


def chunk_scale(threads: int, budget: int) -> int:
    """What a chunk costs the driver, and each shard, hardly depends on its size. So they are larger where memory is
    ample, and more so with many threads.
    """
    return max(min(_MOST_SCALE if threads >= _MANY_THREADS else 2, budget // _AMPLE_MEMORY), 1)


def keep_freed_memory(budget: int) -> None:
    """glibc gives memory back to the system once twice the largest block that it has freed so far lies unused. With
    chunks of input as the largest, each would be written to fresh pages. This block is never touched.
    """
    if budget >= _AMPLE_MEMORY:  # some tens of megabytes more stay with the process
        np.empty(_LARGE_BLOCK, np.uint8)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's control group and of those above it, since the limits of all of them hold.

    A container may be told the host's path to its group while it has that group mounted at the top.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 has one tree
            top = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / controller
        else:
            continue
        own = Path(path.lstrip("/"))
        yield from (top / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The limits in some files. No limit is written as "max" or -1."""
    return [int(word) for file in files for word in _text(file).split() if word.isdigit()]


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text()
    return ""
