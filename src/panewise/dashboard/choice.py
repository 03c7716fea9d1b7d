"""What a viewer has asked to see. The page keeps the same parameters in its address."""

from urllib.parse import parse_qsl

from panewise.immutable import immutable

MOST_PINS = 24
MOST_MORE = 3


@immutable
class Choice:
    output: int = 0
    find: str = ""
    pins: tuple[str, ...] = ()  # ids of keys, as is `key`
    key: str | None = None
    measure: str | None = None
    at: int | None = None  # the window of an earlier ranking
    more: int = 0

    @staticmethod
    def of(query: str) -> "Choice":
        """An address may have been edited by hand, or be that of an earlier job: what makes no sense is left out."""
        pairs = parse_qsl(query, keep_blank_values=True)
        given = dict(pairs)
        pins = tuple(dict.fromkeys(value for name, value in pairs if name == "pin"))[-MOST_PINS:]
        output, at, more = (_whole_number(given.get(name, "")) for name in ("output", "at", "more"))
        more = min(max(more or 0, 0), MOST_MORE)
        return Choice(output or 0, given.get("find", ""), pins, given.get("key"), given.get("measure"), at, more)

    def limit(self, usual: int) -> int:
        return usual << 2 * self.more


def _whole_number(text: str) -> int | None:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 18 else None
