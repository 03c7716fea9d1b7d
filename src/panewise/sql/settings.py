"""What SET can change."""

from collections.abc import Mapping
from dataclasses import field, replace

from panewise.errors import UsageError, did_you_mean
from panewise.expr.functions.time_text import zone_named
from panewise.immutable import immutable
from panewise.notices import notify
from panewise.sql.parsing.syntax import Setting
from panewise.windows.durations import millis
from panewise.windows.policies import EachRow
from panewise.windows.triggers import Continuous, Trigger

_ZONES = ("table.local-time-zone", "spark.sql.session.timeZone")
_EMIT = "table.exec.emit."
_IDLE = "table.exec.source.idle-timeout"
_DURATIONS = (
    _IDLE,
    _EMIT + "early-fire.delay",
    _EMIT + "late-fire.delay",
    _EMIT + "allow-lateness",
    "table.exec.state.ttl",
)
_CHOICES = {
    "execution.runtime-mode": ("streaming", "batch", "automatic"),
    "table.exec.source.cdc-events-duplicate": ("true", "false"),
    "table.sql-dialect": ("default",),
    "table.exec.legacy-cast-behaviour": ("disabled",),
    "output-mode": ("append", "update"),
    _EMIT + "early-fire.enabled": ("true", "false"),
    _EMIT + "late-fire.enabled": ("true", "false"),
}
# These tune a cluster or its client, and change no result.
_TUNING = (
    *("parallelism.", "pipeline.", "sql-client.", "table.optimizer.", "table.exec.mini-batch.", "table.exec.resource."),
    *("yarn.", "kubernetes.", "rest.", "heartbeat.", "high-availability", "env.java.", "classloader.", "metrics."),
    *("table.exec.sink.upsert-materialize", "table.exec.sink.keyed-shuffle", "table.exec.async-lookup."),
    *("python.", "table.dml-sync", "table.display.", "table.dynamic-table-options.", "taskmanager.", "jobmanager."),
    *("restart-strategy", "execution.target", "execution.attached", "spark.sql.shuffle."),
)
_CHECKPOINTS = ("execution.checkpointing.", "state.", "execution.savepoint.", "execution.state-recovery.")


def duration_ms(text: str, name: str) -> int:
    """Flink takes a bare number for milliseconds."""
    return millis(text + "ms" * text.strip().isdigit(), name)


@immutable
class Settings:
    default_zone: str
    given: Mapping[str, str] = field(default_factory=dict)

    def changed(self, setting: Setting) -> "Settings":
        key, value = _ZONES[0] if setting.key in _ZONES else setting.key, setting.value
        if key.startswith(_CHECKPOINTS):
            notify(f"{key!r} has no effect here. For checkpoints, give --checkpoint DIR.")
        elif not key.startswith(_TUNING) and key not in (known := [*_ZONES, *_DURATIONS, *_CHOICES]):
            raise setting.place.unsupported(f"The setting {key!r}", did_you_mean(key, known).strip())
        if value is None:
            return replace(self, given={other: kept for other, kept in self.given.items() if other != key})
        try:
            if key in _CHOICES and (value := value.lower()) not in _CHOICES[key]:
                raise UsageError(f"{key!r} is {setting.value!r}, but must be one of {', '.join(_CHOICES[key])}.")
            if key in _DURATIONS and duration_ms(value, key) and key == _EMIT + "late-fire.delay":
                raise UsageError(f"{key!r} must be 0: each late row fires its windows at once.")
            return replace(self, given={**self.given, key: zone_named(value) if key in _ZONES else value})
        except UsageError as error:
            raise setting.place.error(str(error)) from None

    @property
    def zone(self) -> str:
        return self.given.get(_ZONES[0], self.default_zone)

    @property
    def batch(self) -> bool:
        """Whether finite inputs ignore their watermarks, so that no row is late."""
        return self.given.get("execution.runtime-mode") == "batch"

    def _ms(self, key: str) -> int:
        return duration_ms(self.given.get(key, "0"), key)

    @property
    def state_ttl_ms(self) -> int:
        return self._ms("table.exec.state.ttl")

    @property
    def idle_ms(self) -> int | None:
        return self._ms(_IDLE) or None

    @property
    def trigger(self) -> Trigger | None:
        if self.given.get("output-mode") == "update":
            return EachRow()
        if self.given.get(_EMIT + "early-fire.enabled") != "true":
            return None
        delay_ms = self._ms(_EMIT + "early-fire.delay")
        return Continuous(f"{delay_ms}ms", "processing") if delay_ms else EachRow()

    @property
    def lateness_ms(self) -> int:
        late = self.given.get(_EMIT + "late-fire.enabled") == "true"
        return (self._ms(_EMIT + "allow-lateness") or self.state_ttl_ms) if late else 0
