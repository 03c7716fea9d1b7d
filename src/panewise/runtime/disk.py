"""The few things that checkpoints do to a disk, in one place so that tests can fail each of them."""

import os
from pathlib import Path


def append(path: Path, data: bytes | memoryview) -> None:
    with path.open("ab") as file:
        file.write(data)


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's list of names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    os.replace(source, target)
