"""Resolving the names in one step of a plan against its input."""

from dataclasses import replace

import pyarrow as pa

from panewise.columns.schema import Field, Schema, unused
from panewise.errors import UnknownColumn


class Scope:
    """A name that matches nothing is a mistake, unless its column may still appear. Until then it is null."""

    def __init__(self, schema: Schema, *, live: bool = False) -> None:
        self.schema = schema  # with the null columns
        self.live = live  # whether a type that does not suit the step must cost only the rows, as it may yet widen
        self.missing: list[UnknownColumn] = []  # each is a mistake if it is still missing when a finite input ends
        self._blank = schema.blank or not schema.fields

    @property
    def is_open(self) -> bool:
        """Whether a column that is missing may still appear."""
        return self._blank or self.schema.open_ended

    def field(self, name: str, where: str = "", *, may_appear: bool = True) -> Field:
        """The column of this name. `where` ends the message if there is none."""
        if found := self.schema.get(name):
            return found
        return self._absent(Field(name, pa.null()), self.schema.unknown(name, where=where), may_appear=may_appear)

    def table_field(self, qualifier: str | None, name: str, where: str = "") -> Field:
        """The column that had this name in one of the tables of a join."""
        if found := self.schema.lookup(name, qualifier, where):
            return found
        absent = Field(unused(name, self.schema.names), pa.null(), qualifier=qualifier, name_in_table=name)
        return self._absent(absent, self.schema.unknown(name, qualifier, where))

    def absent_member(self, unknown: UnknownColumn) -> None:
        """Take a member of a nested column as null if it may still appear, and otherwise raise."""
        if not self.schema.growing:
            raise unknown
        self.missing.append(unknown)

    def _absent(self, field: Field, unknown: UnknownColumn, *, may_appear: bool = True) -> Field:
        if not self._blank:
            if not (may_appear and self.schema.open_ended):
                raise unknown
            self.missing.append(unknown)
        self.schema = replace(self.schema, fields=(*self.schema.fields, field))
        return field
