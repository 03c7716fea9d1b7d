"""The format of an input whose name does not show one."""

import re
from collections.abc import Callable
from typing import Any

from panewise.columns.required import RequiredColumns
from panewise.connectors.formats.base import Chunk, Format
from panewise.connectors.formats.lines import JsonLines
from panewise.immutable import immutable
from panewise.plan.endpoints import Parsed

_JSON = re.compile(rb"\s*(\{|\[\s*[]{])")


@immutable
class Unnamed(Format):
    """JSON Lines if it starts with an object or a list of them, and otherwise CSV."""

    takes_lists = True

    delimited: Format

    def begin(
        self, data: bytes, required: RequiredColumns, name: str, notice: Callable[[str], None]
    ) -> tuple[Format, int] | None:
        if _JSON.match(data):
            return JsonLines(), 0
        return self.delimited.begin(data, required, name, notice)

    def resume(self, learnt: dict[str, Any]) -> Format:
        return self.delimited.resume(learnt) if learnt else JsonLines()

    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        return JsonLines().parse(chunk, required)
