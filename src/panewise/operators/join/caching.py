"""How fresh a lookup keeps its table."""

from panewise.immutable import immutable
from panewise.windows.durations import spell

SMALL_ROWS = 500_000  # a table of no more is read whole, and a cache of a larger one holds no more


@immutable
class Caching:
    """As it stands, a database is asked for every batch's keys, and a file is read again when it has changed."""

    whole: bool | None = False  # whether to hold all of a database's table; None to do so if it is small
    refresh_ms: int | None = 0  # how long what has been read may be used; None for ever
    idle_ms: int | None = None  # how long a key that nobody asks for stays
    rows: int = SMALL_ROWS  # in the cache, where a key without rows counts as one
    misses: bool = True  # whether to remember that a key has no row
    phase_ms: int | None = None  # if set, a whole table is read again at multiples of `refresh_ms` after this instant

    def __str__(self) -> str:
        lasting = "ever" if self.refresh_ms is None else spell(self.refresh_ms)
        if self.whole:
            return f"It is held whole, and read again after {lasting}."
        if self.refresh_ms == 0:
            return "A database is asked for each batch's keys, and a file is read again when it has changed."
        if self.whole is None:
            return f"It is held whole if it is small, and otherwise asked by key. What is read serves for {lasting}."
        return f"It is asked by key, and up to {self.rows:,} rows are kept for {lasting}."
