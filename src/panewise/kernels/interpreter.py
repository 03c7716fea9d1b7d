"""Loops over Python's objects that call the interpreter's C functions, at a fraction of the cost of its own loops.

Objects come as their `id`, and the caller keeps them alive. These kernels hold the GIL.
"""

from typing import Any

from panewise.kernels.arrays import Bytes, Ints
from panewise.kernels.jit import intrinsic, kernel_with_gil, step
from panewise.kernels.memory import INT, VOID, WORD, call, copy, external, word_at

# The first places in the array of types that each kernel takes, and the kinds of value.
TEXT, FLOAT, INTEGER, NULL, BOOLEAN, DICT, DATETIME = range(7)
INSTANT, OTHER = 7, 8  # a datetime with a zone, and a value of any other kind

_TYPE_AT, _FLOAT_AT = object.__basicsize__ - 8, float.__basicsize__ - 8  # each is the last member of its struct
_SPAN_AT = object.__basicsize__ + 8  # a timedelta has its hash, and then days, seconds and microseconds in 32 bits each

_next, _call = external("PyIter_Next"), external("PyObject_CallOneArg")
_hold, _release = external("Py_IncRef", VOID), external("Py_DecRef", VOID)
_error, _clear_error = external("PyErr_Occurred"), external("PyErr_Clear", VOID)
_length, _item = external("PyList_Size"), external("PyList_GetItem")
_append, _put = external("PyList_Append", INT), external("PyList_SetItem", INT)
_look_up, _copy_dict = external("PyDict_GetItemWithError"), external("PyDict_Copy")
_size, _set = external("PyDict_Size"), external("PyDict_SetItem", INT)
_integer, _is_true = external("PyLong_AsLong"), external("PyObject_IsTrue", INT)
_subtract = external("PyNumber_Subtract")
_utf8, _new_text = external("PyUnicode_AsUTF8AndSize"), external("PyUnicode_FromStringAndSize")


@intrinsic(returns=None)
def _raise_if(builder: Any, failed: Any) -> None:
    """Leave the kernel with the exception that the interpreter has set. A step cannot do so."""
    with builder.if_then(builder.icmp_unsigned("!=", failed, WORD(0)), likely=False):
        builder.ret(INT(-1))  # Numba's status for that


@step
def _value(row: int, key: int) -> int:
    """Like `PyDict_GetItem`, which spends half of its time on saving an exception that is never there."""
    value: int = _look_up(row, key)
    if not value:
        _clear_error()
    return value


@step
def _place(held: int, known: Ints) -> int:
    """Where an object's type is among the known ones, or their number if it is not."""
    own, place = word_at(held + _TYPE_AT), 0
    while place < len(known) and known[place] != own:
        place += 1
    return place


@kernel_with_gil
def take(items: int, taken: int, most: Ints, other: int, known: Ints) -> None:
    """Add the dicts of an iterator to the list `taken`, until that is `most[0]` long. Another thread may change both.

    A dict is copied unless nothing else refers to it. Any other item goes to the list `other`, and is the last.
    """
    while _length(taken) < most[0]:
        item = _next(items)
        if not item:
            _raise_if(_error() != 0)
            return
        is_dict = word_at(item + _TYPE_AT) == known[DICT]
        if is_dict and word_at(item) != 1:  # the count of references comes first, or else something that is never 1
            shared, item = item, _copy_dict(item)
            _release(shared)
        failed = item == 0 or _append(taken if is_dict else other, item) < 0
        _release(item)
        _raise_if(failed)
        if not is_dict:
            return


@kernel_with_gil
def spread(rows: int, function: int, keys: Ints, columns: Ints, other: int, known: Ints, values: Ints) -> None:
    """Call a function on the rows of an iterator, and add what it gives under each key to that key's list.

    A result must be a dict of just those keys, with values of `known` types that cannot change. Any other goes to the
    list `other`, after its row, and is the last. `values` is room for one result's.
    """
    while True:
        row = _next(rows)
        if not row:
            _raise_if(_error() != 0)
            return
        made = _call(function, row)
        fits = made != 0 and word_at(made + _TYPE_AT) == known[DICT] and _size(made) == len(keys)
        for index in range(len(keys)):
            if fits:
                values[index] = _value(made, keys[index])
                place = _place(values[index], known) if values[index] else DICT
                fits = place != DICT and place != len(known)
        failed = made == 0 or (not fits and (_append(other, row) < 0 or _append(other, made) < 0))
        for index in range(len(keys) if fits else 0):
            failed |= _append(columns[index], values[index]) < 0
        _release(made)
        _release(row)
        _raise_if(failed)
        if not fits:
            return


@kernel_with_gil
def are_dicts(rows: int, known: Ints) -> bool:
    for index in range(_length(rows)):  # noqa: SIM110
        if word_at(_item(rows, index) + _TYPE_AT) != known[DICT]:
            return False
    return True


@kernel_with_gil
def are_same(values: int, others: int) -> bool:
    """Whether two lists of one length hold the very same objects."""
    for index in range(_length(values)):  # noqa: SIM110
        if _item(values, index) != _item(others, index):
            return False
    return True


@step
def _microseconds(span: int) -> int:
    days_and_seconds, seconds_and_micros = word_at(span + _SPAN_AT), word_at(span + _SPAN_AT + 4)
    seconds = (days_and_seconds << 32 >> 32) * 86_400 + (days_and_seconds >> 32)
    return seconds * 1_000_000 + (seconds_and_micros >> 32)  # type: ignore[no-any-return]


@kernel_with_gil
def read(
    rows: int, key: int, known: Ints, epochs: tuple[int, int], kinds: Bytes, words: Ints, text: Bytes
) -> tuple[int, int]:
    """The kind and the bits of each item of a list, or of its value under `key`. Texts go to `text`, if they fit.

    `words` is one longer, and `words[0]` is 0. If there is only text, it gets their offsets; else the values follow.
    A datetime's are its microseconds since one of `epochs`, which are without a zone and with one.
    Returns the set of kinds seen, as bits, and the size of the texts. It gives up at the first `OTHER`.
    """
    seen = size = zoned = 0
    for index in range(len(kinds)):
        row = _item(rows, index)
        if not row or (key and word_at(row + _TYPE_AT) != known[DICT]):
            _clear_error()
            return 1 << OTHER, 0
        value, word = _value(row, key) if key else row, size
        kind = _place(value, known) if value else NULL
        if kind == TEXT:
            source = _utf8(value, words.ctypes.data + 8 * (index + 1))
            if not source:  # half of a surrogate pair
                _clear_error()
                return 1 << OTHER, 0
            word = size + words[index + 1]
            if word <= len(text):
                copy(text.ctypes.data + size, source, word - size)
            size = word
        elif kind == FLOAT:
            word = word_at(value + _FLOAT_AT)
        elif kind == INTEGER:
            word = _integer(value)
            if word == -1 and _error():  # too large
                _clear_error()
                return 1 << OTHER, 0
        elif kind == BOOLEAN:
            word = _is_true(value)
        elif kind == DATETIME:
            _hold(value)  # a zone may run Python, and so let other threads change the row
            span = _subtract(value, epochs[zoned])
            if not span and not seen & (1 << DATETIME | 1 << INSTANT):
                _clear_error()
                zoned, span = 1, _subtract(value, epochs[1])
            _release(value)
            if not span:
                _clear_error()
                return 1 << OTHER, 0
            kind, word = INSTANT if zoned else DATETIME, _microseconds(span)
            _release(span)
        elif kind != NULL:
            return 1 << OTHER, 0
        kinds[index], words[index + 1], seen = kind, word, seen | 1 << kind
    return seen, size


@kernel_with_gil
def make_datetimes(micros: Ints, dates: Ints, constructor: int, zone: int, kind: int, moments: int) -> None:
    """Fill a list with the times that are `micros` after the start of the first of `dates`, each (year, month, day)."""
    for row in range(len(micros)):
        seconds, micro = micros[row] // 1_000_000, micros[row] % 1_000_000
        date, hour = dates[seconds // 86_400], seconds % 86_400 // 3600
        moment = call(
            constructor, (date[0], date[1], date[2], hour, seconds % 3600 // 60, seconds % 60, micro, zone, kind)
        )
        _raise_if(moment == 0)
        _put(moments, row, moment)


@kernel_with_gil
def make_dicts(model: int, members: Ints, start: int, rows: int) -> None:
    """Fill a list with copies of a dict, which get the values from `start` on.

    `members` has each key, and then a list of values and 0; or else the addresses of texts' offsets and of their bytes.
    """
    for index in range(_length(rows)):
        row, place = _copy_dict(model), start + index
        _raise_if(row == 0)
        _put(rows, index, row)
        for member in range(len(members)):
            key, values, text = members[member, 0], members[member, 1], members[member, 2]
            if text:
                at, end = word_at(values + 8 * place), word_at(values + 8 * place + 8)
                value = _new_text(text + at, end - at)
                failed = value == 0 or _set(row, key, value) < 0
                _release(value)
            else:
                failed = _set(row, key, _item(values, place)) < 0
            _raise_if(failed)
