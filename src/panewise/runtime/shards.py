"""Splitting a keyed operator by key group."""

from collections.abc import Sequence

from panewise.plan.node import Node
from panewise.runtime.settings import Settings
from panewise.runtime.stage import Builder


def builder(nodes: Sequence[Node], settings: Settings) -> Builder:
    return lambda node, layouts, ledger: node.build(layouts, ledger)
