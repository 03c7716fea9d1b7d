"""How a job is run, as opposed to what it computes."""

from collections.abc import Callable
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Any

from panewise.immutable import immutable
from panewise.runtime.rejects import FILE_BYTES, Reject
from panewise.runtime.resources import usable_cores, usable_memory


@cache
def _half_the_memory() -> int:
    return usable_memory() // 2


@immutable
class Settings:
    rejects: Path | Callable[[Reject], None] | None = None
    rejects_size: int = FILE_BYTES
    checkpoint: Path | None = None
    checkpoint_every_ms: int = 1000
    memory: int = field(default_factory=_half_the_memory)  # bytes, for the whole process
    threads: int = field(default_factory=cache(usable_cores))
    ui: str | None = None  # PORT or HOST:PORT
    on_error: str = "stop"  # or "reject"
    engine: str = "local"
    master: Any = None  # a Spark master's URL, or a SparkSession
    accept_changes: bool = False  # whether to resume from the state of a job that differs in what it computes
    notice: Callable[[str], None] | None = None  # takes the warnings that would be logged
