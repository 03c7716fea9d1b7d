"""What binding one node gives, and where the function that binds each kind of node is found."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from panewise.columns.schema import Schema
from panewise.columns.scope import Scope
from panewise.immutable import immutable
from panewise.operators.contract import Operator, OperatorContext
from panewise.plan.node import Node

KeySelector = Callable[[pa.RecordBatch], list[pa.Array]]


@immutable
class Binding:
    """A step with types. `make` may be called often: once for each shard of its state."""

    schema: Schema  # of its output
    make: Callable[[OperatorContext], Operator]
    # For each input, what gives its rows' keys, in the types with which the snapshots' tables begin. None stands for
    # the node's `partition_keys`.
    key_selectors: tuple[KeySelector, ...] | None = None
    moving_keys: tuple[str, ...] = ()  # the keys' names, if they are whole rows, in which a column may appear anywhere


_Binder = TypeVar("_Binder", bound=Callable[[Any, Sequence[Scope]], Binding])
_BINDERS: dict[type, Callable[[Any, Sequence[Scope]], Binding]] = {}
# For the modules of nodes that many jobs lack, those of their binders.
_LOADED_ON_USE = {
    **{f"panewise.plan.{name}": name for name in ("joins", "match", "process", "union", "updating")},
    "panewise.plan.changes": "updating",
}


def binds(kind: type[Node]) -> Callable[[_Binder], _Binder]:
    """Register a function of a node and a scope for each input.

    A scope gains a null column for each name that may still appear, so resolve every name before reading its schema.
    """

    def register(binder: _Binder) -> _Binder:
        _BINDERS[kind] = binder
        return binder

    return register


def binding_of(node: Node, scopes: Sequence[Scope]) -> Binding:
    if module := _LOADED_ON_USE.get(type(node).__module__):
        importlib.import_module(f"panewise.planner.bind.{module}")
    return next(_BINDERS[kind] for kind in type(node).__mro__ if kind in _BINDERS)(node, scopes)
