"""Partitions of a folder, named `day=2026-03-14/hour=09` as Hive names them, and when each is complete."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of
from panewise.columns.schema import find
from panewise.connectors.encoders.value_text import text_of
from panewise.connectors.sinks.changes import group_numbers
from panewise.connectors.sources.folder_columns import SHORTENED
from panewise.errors import OutputError, UsageError
from panewise.immutable import immutable

_SPECIAL = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{}\[\]^]""")
_NAME_BYTES = 255


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _folder_name(column: str, value: str) -> str:
    """One that would be too long ends in a hash of the value instead."""
    name = f"{_escaped(column)}={_escaped(value)}"
    if len(name.encode()) <= _NAME_BYTES:
        return name
    start = name.encode()[: _NAME_BYTES - 55].decode(errors="ignore")
    return re.sub("%.?$", "", start) + SHORTENED + hashlib.sha256(value.encode()).hexdigest()[:32]


@immutable
class Partitioning:
    """With a `time`, a partition is complete once the watermark is `delay_ms` past it; otherwise, that long after its
    first row. It then gets its `success_file`."""

    columns: tuple[str, ...] = ()
    success_file: str | None = None
    time: str | None = None  # such as "$day $hour:00:00"
    time_format: str | None = None  # a strftime pattern; otherwise ISO 8601
    zone: str = "UTC"
    delay_ms: int = 0
    null: str = "__DEFAULT_PARTITION__"

    def __post_init__(self) -> None:
        if self.success_file and not self.columns:
            raise UsageError("A success file marks a partition. Name the columns to partition by.")
        for name in filter(None, (self.success_file, self.null)):
            if "/" in name or name in (".", ".."):
                raise UsageError(f"{name!r} cannot name a file in a partition.")
        if "$" in self._filled(dict.fromkeys(self.columns, "")):
            raise UsageError(f"The partition's time {self.time!r} may use only the columns {', '.join(self.columns)}.")

    def split(self, rows: pa.RecordBatch) -> Iterator[tuple[str, list[str], pa.RecordBatch]]:
        """The folder of each partition, its values, and its rows without those columns."""
        if not self.columns:
            yield "", [], rows
            return
        names = [find(rows.schema, name).name for name in self.columns]
        if len(names) == rows.num_columns:
            raise UsageError("Every column of these results is one of a partition, so the files would have none.")
        numbers = group_numbers((rows[name] for name in names), len(rows))
        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(rows) else []
        firsts = column_of(np.array([group[0] for group in groups], np.int64))
        values = zip(*(text_of(rows[name].take(firsts), "SQL").to_pylist() for name in names), strict=True)
        for group, own in zip(groups, values, strict=True):
            texts = [value or self.null for value in own]
            yield "/".join(map(_folder_name, names, texts)), texts, rows.drop_columns(names).take(column_of(group))

    def _filled(self, values: dict[str, str]) -> str:
        """As in Flink, a name may run straight into the text after it: $day$hour, or $dayT00:00."""
        if not (self.time and values):
            return ""
        names = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
        return re.sub(rf"\$({names})", lambda found: values[found[1]], self.time)

    def time_of(self, folder: str) -> int | None:
        """When a partition begins, in epoch milliseconds; None if it is that of a null."""
        values = [unquote(part.partition("=")[2]) for part in folder.split("/")]
        text = self._filled(dict(zip(self.columns, values, strict=True)))
        if self.null in text:
            return None
        try:
            moment = datetime.strptime(text, self.time_format) if self.time_format else datetime.fromisoformat(text)
        except ValueError:
            raise OutputError(
                f"The partition {folder} has the time {text!r}, which is not of the form "
                f"{self.time_format or '2026-03-14 09:00:00'}. Correct the pattern of the time, or give its format."
            ) from None
        zone = UTC if self.zone == "UTC" else ZoneInfo(self.zone)
        return round((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() * 1000)
