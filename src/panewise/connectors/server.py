"""What connectors to servers share: addresses that keep their passwords to themselves, and patience."""

import random
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import field
from typing import Any, TypeVar
from urllib.parse import unquote

from panewise.errors import SECRET, InputError, OutputError, UsageError, did_you_mean
from panewise.immutable import immutable
from panewise.plan.endpoints import Control

_Outcome = TypeVar("_Outcome")
_SECRET = re.compile(SECRET, re.IGNORECASE)
QUERY = re.compile(r"\?(?=[\w.-]+=)")  # where a URL's options begin
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_FIRST_WAIT_S, _LONGEST_WAIT_S, _NOTICE_EVERY_S = 0.1, 5.0, 60.0


@immutable
class Address:
    """A server's URL, taken apart. Neither `str` nor `repr` shows who logs in, or how."""

    scheme: str
    hosts: str  # HOST[:PORT], or several with commas
    path: str
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def parse(url: str, options: Mapping[str, Any]) -> "Address":
        """Unlike `urlsplit`, this does not take a password's unescaped `/`, `#` or `?` for the end of the host."""
        scheme, _, rest = url.partition("://")
        rest, *query = QUERY.split(rest, maxsplit=1)
        login, _, rest = rest.rpartition("@")
        hosts, _, path = rest.partition("/")
        pairs = [pair.partition("=") for pair in "".join(query).split("&") if pair]
        if not re.fullmatch(rf"{_HOST}(?:,{_HOST})*", hosts) or "?" in path or not all(pair[1] for pair in pairs):
            raise UsageError(
                f"The {scheme}:// URL is not of the form {scheme}://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE. "
                "Write signs such as ? and & in a password as %3F and %26."
            )
        user, _, password = login.partition(":")
        found = {unquote(name): unquote(value) for name, _, value in pairs}
        return Address(scheme.lower(), hosts, unquote(path), unquote(user), unquote(password), found | dict(options))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.hosts}/{self.path}"

    def scrubbed(self, text: object) -> str:
        """A client library's message, on one line and without any secret that it quotes."""
        clean = str(text)
        secrets = [self.password, *(str(value) for name, value in self.options.items() if _SECRET.search(name))]
        for secret in filter(None, secrets):
            clean = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", clean)
        return " ".join(clean.split()).rstrip(".")


def check_options(given: Collection[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            hint = did_you_mean(name, known)
            raise UsageError(f"{name!r} is not an option of {what}.{hint} Its options are: {', '.join(known)}.")


def names_in(given: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, given.split(","))) if isinstance(given, str) else given)


class Unavailable(Exception):
    """A server cannot do the work now, but may later. The message holds no password."""


class Outage:
    """Tells the user when a server goes away and comes back, and calmly in between."""

    def __init__(self, server: object, control: Control) -> None:
        self._server, self._notice = server, control.notice
        self._told_at: float | None = None

    def report(self, cause: object) -> None:
        if self._told_at is None or time.monotonic() - self._told_at >= _NOTICE_EVERY_S:
            self._told_at = time.monotonic()
            self._notice(f"{self._server} is not available ({cause}). The job waits, and keeps trying.")

    def end(self) -> None:
        if self._told_at is not None:
            self._told_at = None
            self._notice(f"{self._server} is available again.")


def persist(attempt: Callable[[], _Outcome], server: object, control: Control, *, reading: bool = False) -> _Outcome:
    """Repeat a read or an idempotent write, with back-off, until it succeeds or the job is told to stop."""
    outage, wait_s = Outage(server, control), _FIRST_WAIT_S
    while True:
        try:
            outcome = attempt()
        except Unavailable as cause:
            outage.report(cause)
            if control.stop.wait(wait_s * random.uniform(0.5, 1)):
                if reading:
                    raise InputError(f"The job stopped while it waited for {server}: {cause}.") from None
                raise OutputError(f"The job stopped before {server} had taken all results: {cause}.") from None
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
        else:
            outage.end()
            return outcome
