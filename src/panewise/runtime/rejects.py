"""Where rows go that no window can take."""

import json
import os
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from panewise.columns.values import plain
from panewise.errors import OutputError
from panewise.notices import Notices
from panewise.operators.contract import Original


class Reject(NamedTuple):
    """A row that was set aside."""

    reason: str  # "late", "unreadable" or "no time"
    detail: str
    position: str
    row: Any  # its fields as they arrived or, if it has none, its text

    def to_json(self) -> str:
        return json.dumps(self._asdict(), ensure_ascii=False, default=plain)


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "panewise"


class Rejects:
    """Hands rejects to a callback, or appends them to a JSON Lines file that is made at the first one."""

    def __init__(self, target: Path | Callable[[Reject], None] | None, notices: Notices) -> None:
        self._callback = target if callable(target) else None
        self.path = target if isinstance(target, Path) else None
        self.counts: Counter[str] = Counter()
        self.samples: deque[Reject] = deque(maxlen=10)
        self._notices = notices
        self._file: BinaryIO | None = None

    def add(self, originals: Sequence[Original], reason: str, detail: str) -> None:
        rejects = [Reject(reason, detail, *original) for original in originals]
        self.counts[reason] += len(rejects)
        self.samples.extend(rejects[-10:])
        if self._callback:
            for reject in rejects:
                self._callback(reject)
            return
        try:
            file = self._open()
            file.write("".join(reject.to_json() + "\n" for reject in rejects).encode(errors="backslashreplace"))
            file.flush()
        except OSError as error:
            raise OutputError(f"Cannot keep rejected rows: {error}. Name another file with --rejects.") from error
        cause = ": ".join(filter(None, (rejects[0].position, reason, detail)))
        self._notices(
            f"rejected a row ({cause}). {self.counts.total():,} so far, kept in {self.path}", f"reject {reason}"
        )

    def _open(self) -> BinaryIO:
        if self._file is None:
            if self.path is None:
                state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
                descriptor, name = tempfile.mkstemp(".jsonl", time.strftime("rejects-%Y%m%d-%H%M%S-"), state_folder())
                os.close(descriptor)
                self.path = Path(name)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("ab")
        return self._file

    def state(self) -> dict[str, Any]:
        """Make what has been written durable, and say how much that is."""
        if self._file and self.path and self.path.is_file():
            os.fsync(self._file.fileno())
        size = self.path.stat().st_size if self.path and self.path.is_file() else 0
        return {"counts": dict(self.counts), "path": self.path and str(self.path.absolute()), "size": size}

    def restore(self, state: dict[str, Any], *, replaying: bool) -> None:
        """If the input will be read again from the checkpoint, drop the rejects that will then be made again."""
        self.counts = Counter(state["counts"])
        same_file = self.path and str(self.path.absolute()) == state["path"] and self.path.is_file()
        if replaying and same_file and self.path and self.path.stat().st_size > state["size"]:
            os.truncate(self.path, state["size"])

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # each write was flushed, and a failure reported, when it was made
                self._file.close()
            self._file = None
