"""A plan without its sources and the user's code, which a checkpoint keeps so that it can be asked without the job."""

import base64
import io
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any, Literal

import pyarrow as pa

from panewise.errors import UsageError
from panewise.expr.terms import NOWHERE, Place
from panewise.immutable import immutable
from panewise.plan.endpoints import RawChunk, Source
from panewise.runtime.askable import Askable
from panewise.state.pickles import PlainUnpickler

# Only classes of these packages are loaded. They describe a job, and making one does nothing else.
_PACKAGES = ("panewise.plan.", "panewise.windows.", "panewise.expr.", "panewise.sql.", __name__)
_CLASSES = ("Askable", "Star", "SortKey", "Joining", "Lookup", "Recall")
_ARROW = (
    *("type_for_alias", "field", "schema", "timestamp", "duration", "time32", "time64", "decimal128"),
    *("list_", "large_list", "map_", "struct"),
)
_VALUES = (str, bytes, int, float, type(None), tuple, list, dict, frozenset, pa.DataType, pa.Field, pa.Schema)


@immutable
class Absent:
    """Stands for a function or an object of the user's."""

    commutative = True


@immutable
class _AnySource(Source):
    live: bool = False
    open_ended: bool = False
    changes: Literal["full", "upsert"] | None = None
    primary_key: tuple[str, ...] = ()

    def read(self, *_: Any) -> Iterator[RawChunk]:
        raise UsageError("A checkpoint cannot read its job's source.")


def _describes(kind: type) -> bool:
    own = kind.__module__.startswith("panewise.") and kind.__name__ in _CLASSES
    return own or kind.__module__.startswith(_PACKAGES)


class _Stripper(pickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, Place):  # it has the whole script, passwords and all
            return Place, tuple(NOWHERE)
        if isinstance(part, Source) and not isinstance(part, _AnySource):
            return _AnySource, (part.live, part.open_ended, part.changes, part.primary_key)
        if isinstance(part, type):
            return NotImplemented if _describes(part) or part is frozenset else (Absent, ())
        if getattr(part, "__module__", None) == "pyarrow.lib" or isinstance(part, _VALUES) or _describes(type(part)):
            return NotImplemented
        return Absent, ()


class _Loader(PlainUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "pyarrow.lib" and name in _ARROW:
            return getattr(pa.lib, name)
        if module.startswith("panewise.") and name.isidentifier():
            found = pickle.Unpickler.find_class(self, module, name)
            if isinstance(found, type) and _describes(found):
                return found
        return super().find_class(module, name)


def skeleton_of(steps: Sequence[Askable]) -> str:
    out = io.BytesIO()
    _Stripper(out, 5).dump(list(steps))
    return base64.b64encode(out.getvalue()).decode()


def steps_in(skeleton: str) -> list[Askable]:
    return list(_Loader(io.BytesIO(base64.b64decode(skeleton))).load())


def calls_user_code(step: Askable) -> bool:
    def lacks(part: Any) -> bool:
        if isinstance(part, tuple):
            return any(map(lacks, part))
        if is_dataclass(part) and not isinstance(part, Absent):
            return any(lacks(getattr(part, own.name)) for own in fields(part) if own.name != "inputs")
        if hasattr(part, "__dict__") and not isinstance(part, Absent | Enum):
            return any(map(lacks, vars(part).values()))
        return isinstance(part, Absent)

    return lacks(step)
