"""Qualified names, and the hints that may follow a table's. There is one catalog, which lasts as long as the script."""

import re
from collections.abc import Sequence

from panewise.errors import did_you_mean
from panewise.sql.parsing.syntax import Place

CATALOG, DATABASE = "default_catalog", "default_database"
# These choose how a cluster works, and change no result.
TUNING_HINTS = (
    *("BROADCAST", "SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "MULTI_JOIN", "LOOKUP"),
    *("BROADCASTJOIN", "MAPJOIN", "MERGE", "MERGEJOIN", "SHUFFLE_REPLICATE_NL", "COALESCE", "REPARTITION", "REBALANCE"),
)
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_TEXT = r"\s*'((?:[^']|'')*)'\s*"


class Databases:
    """A table of the default database is known by its own name, and any other as database.name."""

    def __init__(self) -> None:
        self.current, self._known, self._tables = DATABASE, {DATABASE}, set[str]()

    def database(self, path: Sequence[str], place: Place, *, exists: bool = True) -> str:
        *catalog, name = (part.casefold() for part in path)
        if catalog not in ([], [CATALOG]):
            raise place.unsupported(f"The catalog {catalog[0]!r}", f"There is only {CATALOG}: use CREATE TABLE.")
        if exists and name not in self._known:
            raise place.error(f"There is no database {name!r}.{did_you_mean(name, self._known) or ' CREATE it first.'}")
        return name

    def create(self, path: Sequence[str], place: Place) -> None:
        self._known.add(self.database(path, place, exists=False))

    def qualifiers(self, path: Sequence[str]) -> int:
        """How many of the first names in a column's path come before that of its table."""
        names = [name.casefold() for name in path]
        if len(names) > 3 and names[0] == CATALOG:
            return 2
        return 1 if len(names) > 2 and (names[0] == DATABASE or ".".join(names[:2]) in self._tables) else 0

    def table(self, path: Sequence[str], place: Place, *, created: bool = False) -> str:
        """A bare name that the current database lacks is that of a table given from outside, or of WITH."""
        database = self.database(path[:-1], place) if len(path) > 1 else self.current
        name = path[-1] if database == DATABASE else f"{database}.{path[-1]}"
        if created:
            self._tables.add(name.casefold())
        return name if len(path) > 1 or name.casefold() in self._tables else path[-1]


class TableHints:
    """Each OPTIONS hint, by the offset at which the token before it ends."""

    def __init__(self, text: str, gaps: Sequence[tuple[int, int]]) -> None:
        self._text, self._used = text, set[int]()
        comments = ((start, found) for start, stop in gaps for found in _COMMENT.finditer(text, start, stop))
        self._hints = {start: found for start, found in comments if found[0].startswith("/*+")}

    def after(self, end: int) -> tuple[tuple[str, str], ...]:
        found = self._hints.get(end)
        pair = f"{_TEXT}={_TEXT}"
        if not (found and re.fullmatch(rf"(?is)/\*\+\s*OPTIONS\s*\({pair}(,{pair})*\)\s*\*/", found[0])):
            return ()
        self._used.add(end)
        return tuple((key.replace("''", "'"), value.replace("''", "'")) for key, value in re.findall(pair, found[0]))

    def check_all_used(self) -> None:
        for end, found in self._hints.items():
            if end not in self._used:
                way_out = (
                    "Write /*+ OPTIONS('key' = 'value') */ straight after a table's name, and others after SELECT."
                )
                raise Place(self._text, found.start()).unsupported("A hint like this, or in this place,", way_out)
