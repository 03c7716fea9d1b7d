"""How a job is run, as opposed to what it computes."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from panewise.errors import UsageError
from panewise.runtime.rejects import Reject

_SIZE_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def _half_the_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


@dataclass(frozen=True)
class Settings:
    rejects: Path | Callable[[Reject], None] | None = None
    checkpoint: Path | None = None
    checkpoint_every_ms: int = 1000
    memory: int = field(default_factory=_half_the_memory)  # bytes, for the whole process
    threads: int = os.cpu_count() or 1
    ui: str | None = None  # PORT or HOST:PORT
    engine: str = "local"
    master: Any = None  # a Spark master's URL, or a SparkSession
    notice: Callable[[str], None] | None = None  # takes the warnings that would go to standard error


def size_in_bytes(size: int | str) -> int:
    if isinstance(size, int) and size > 0:
        return size
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])i?b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"memory={size!r} is not a size. Write it like '500MB' or '2GB'.")
    return int(float(match[1]) * _SIZE_UNITS[match[2]])
