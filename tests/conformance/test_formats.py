"""Declared columns of JSON and CSV hold what Flink's hold, but for the differences that the SQL reference lists."""

import json
import re
from pathlib import Path

import pytest
from conformance.record.compare_values import FAILS, decoded, recording, same

CASES = recording(Path(__file__).with_name("formats.jsonl"))
TRUTHS = ("true", "false")


def expected(case, field, flink):
    """What we give where Flink gives a value."""
    kind, text = case["type"], field.strip('"').strip().lower()
    if kind.startswith("DECIMAL") and flink is None and text != "null":
        return FAILS  # an overflow
    if kind == "BOOLEAN" and flink is not None and text not in TRUTHS:
        return {"1": True, "0": False, "": None, "null": None}.get(text, FAILS)
    if "02-30" in field or " 24:00" in field:
        return FAILS
    if flink and (precision := re.fullmatch(r"TIMESTAMP(?:_LTZ)?\((\d)\)", kind)):
        return re.sub(r"(?<=\.)\d{6}", lambda digits: digits[0][: int(precision[1])].ljust(6, "0"), flink)
    if (case["format"], kind) == ("csv", "TIME") and "." in field:
        return field.ljust(12, "0")[:12]
    return flink


def is_meant_for_us(case, field):
    """Flink fails on these forms, and we read them."""
    text = field.strip('"')
    is_nested = "<" in case["type"]
    if text in ("", "null", "n/a", "NaN") or (is_nested and re.search(r"\[\]|\{\}|;;", text)):
        return True
    forms = r"5\.|1[eE]\+?2|2\.0|-0\.0| 7 |09:00|2026-3-4|2026-03-14([ T]09:00:05)?"
    return bool(re.fullmatch(forms, text))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['format']} {case['type']}")
def test_a_declared_column_holds_what_flinks_holds(case):
    readable, unreadable = {}, []
    for field, flink in zip(case["fields"], case["values"], strict=True):
        value = FAILS if flink == FAILS else expected(case, field, flink)
        if value != FAILS:
            readable[field] = value
        elif flink != FAILS or not is_meant_for_us(case, field):
            unreadable.append(field)
    fields, values = list(readable), list(readable.values())
    for copies in (1, 100):  # each has a parser of its own
        found = decoded(case, fields * copies)
        assert [
            (field, ours)
            for field, ours in zip(fields, found[: len(fields)], strict=True)
            if not same(readable[field], ours)
        ] == []
        assert same(found[-1], values[-1])
    for field in fields[::4]:
        assert json.dumps(decoded(case, [field])) == json.dumps([found[fields.index(field)]])
    assert [field for field in unreadable if decoded(case, [field]) != [FAILS]] == []
