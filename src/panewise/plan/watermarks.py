"""The step that gives rows their time, and the stream its watermark."""

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.zones import tzinfo_of
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.plan.endpoints import Reading
from panewise.plan.node import Changes, Node, scans, walk
from panewise.windows.durations import spell


@immutable
class ProcessingTime:
    """In place of a time column: a row's time is when it arrives."""

    def __repr__(self) -> str:
        return "PROCESSING_TIME"


PROCESSING_TIME = ProcessingTime()


@immutable(eq=False)
class AssignWatermarks(Node):
    time: str | ProcessingTime | None
    delay_ms: int | None  # how far the watermark is behind the greatest time; None if it waits for the end of input
    live: bool
    reading: Reading
    idle_ms: int | None = None  # after this much silence, the watermark moves on with the wall clock

    def __post_init__(self) -> None:
        tzinfo_of(self.reading.zone)
        if isinstance(self.time, str) and self.live and self.delay_ms is None:
            raise UsageError(
                "A live input needs a watermark: how long to wait for rows that come out of order. "
                "Give watermark='5s' in Python, --watermark 5s on the command line, or WATERMARK FOR in DDL."
            )

    @property
    def retimes(self) -> bool:
        """Whether an earlier step has given the rows another time, or made them of the input's."""
        steps = walk(self.inputs[0])
        return any(step.windows_rows or (isinstance(step, AssignWatermarks) and step.time) for step in steps)

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    @property
    def has_time(self) -> bool:
        return self.time is not None

    @property
    def reads_time(self) -> bool:
        return self.time is not None

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return after.using([(self.time, TypeHint.TIME)]) if isinstance(self.time, str) else after

    def __str__(self) -> str:
        if not isinstance(self.time, str):
            return "leave rows untimed" if self.time is None else f"time rows as they arrive, in {self.reading.zone}"
        reading = self.reading
        return ", ".join(
            filter(
                None,
                [
                    f"time rows by {self.time!r} in {reading.zone}",
                    reading.time_unit and f"counted in {reading.time_unit}",
                    reading.time_format and f"written as {reading.time_format!r}",
                    "waiting for the end of input"
                    if self.delay_ms is None
                    else f"with a watermark {spell(self.delay_ms)} behind",
                    None if self.idle_ms is None else f"moving on after {spell(self.idle_ms)} of silence",
                ],
            )
        )


@immutable(eq=False)
class Retime(Node):
    """Times the rows by a column that is `delay_ms` behind their time at most, and holds the watermark back as far."""

    time: str
    delay_ms: int

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return after.using([(self.time, TypeHint.TIME)])

    def __str__(self) -> str:
        return f"time rows by {self.time!r} instead, holding the watermark back by {spell(self.delay_ms)}"


def job_zone(node: Node) -> str:
    """The first input's zone or, if it names none, that of another that has a time."""
    timed = (step.reading.zone for step in walk(node) if isinstance(step, AssignWatermarks) and step.time)
    first = scans(node)[0].reading.zone
    return next((zone for zone in (first, *timed) if zone != "UTC"), "UTC")
