"""Searching some keys' rows for a pattern.

What becomes of the partial matches that start at one row depends on no others. So all of them advance together, a row
at a time, and each condition is computed for all of them at once; whether there is one key or a million. Only then are
the matches put in order, and those dropped that an earlier one skips.
"""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, Ints, frozen
from panewise.expr.tree import Expr, Frame
from panewise.expr.vectors import Vector, cause, failed, from_arrow, from_numpy
from panewise.kernels import matching as kernel
from panewise.kernels.matching import COUNTS, MATCHED, NEXT, SPOILT, START, VARIABLE
from panewise.operators.match.pattern import MOST_PARTIAL_MATCHES, BoundPattern
from panewise.operators.match.ranges import Ranges
from panewise.windows.aggregates import Measure
from panewise.windows.grid import FOREVER, NEVER

_SKIPS = {"PAST LAST ROW": kernel.PAST_LAST_ROW, "TO NEXT ROW": kernel.TO_NEXT_ROW}
_SKIPS |= {"TO FIRST": kernel.TO_FIRST, "TO LAST": kernel.TO_LAST}
_MOST_AT_ONCE = 1 << 19  # partial matches
_ROUNDS_BEFORE_LEAP = 4
_LEAP_ROWS = 4096  # tried in one round
_LEAP_GROWTH = 8  # a leap is at most so many times the rows that a partial match has


class Automaton:
    """A pattern as the kernels take it."""

    def __init__(self, bound: BoundPattern) -> None:
        self.bound, variables = bound, bound.pattern.variables
        required = [index for index, variable in enumerate(variables) if variable.least]
        rules = [
            (one.least, one.most or 2**62, one.greedy, index >= required[-1]) for index, one in enumerate(variables)
        ]
        self.quantifiers = frozen(np.array(rules, kernel.QUANTIFIER))
        self.size, self.skip = len(variables), _SKIPS[bound.pattern.skip]
        # The variables whose conditions look at earlier rows.
        self.looking_back = [
            index
            for index, condition in enumerate(bound.conditions)
            if condition
            and not all(bound.references[used].reference.is_current_row(index) for used in condition.columns)
        ]
        places = [self.looking_back.index(index) if index in self.looking_back else -1 for index in range(self.size)]
        self.places = frozen(np.array(places))
        self.leaps = not any(condition and condition.calls_user for condition in bound.conditions)
        # For each variable, the last that may have to look at a row once this one has enough.
        self.reach = np.array(
            [min([later for later in required if later > index] or [self.size]) for index in range(self.size)]
        )


class Search:
    """`order` lists the rows key by key, and `edges` says where in it each key's begin."""

    def __init__(
        self, automaton: Automaton, rows: pa.RecordBatch, times: Ints, order: Ints, edges: Ints, now: int
    ) -> None:
        self._automaton, self._bound, self._now, self._edges = automaton, automaton.bound, now, frozen(edges)
        self._frame, self._order, self._ranges = Frame(rows, len(order), now), order, dict[int, Ranges]()
        self.times = frozen(times[order])
        self.key_of = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        self.fates: Bytes = np.zeros(len(order), np.uint8)
        self.ended = np.full(len(order), NEVER)
        self.matches: Ints = np.empty((len(order), COUNTS + automaton.size), np.int64)
        self.overflowed = np.zeros(len(edges) - 1, np.bool_)  # the keys with too many partial matches
        self._of_rows = np.ones((automaton.size, len(order)), np.uint8)
        for variable, condition in enumerate(self._bound.conditions):
            if condition and len(order) and variable not in automaton.looking_back:
                self._of_rows[variable] = _truths(self._for_rows(condition))[order]

    def _value(self, index: int) -> Vector:
        value = self._bound.references[index].value
        assert value
        vector = value.evaluate(self._frame)
        return from_arrow(vector.array, vector.type) if vector.constant else vector

    def _for_rows(self, condition: Expr) -> Vector:
        frame = Frame(None, len(self._order), self._now)
        frame.known |= {index: self._value(index) for index in condition.columns}
        return condition.evaluate(frame)

    def reference(self, index: int, partials: Ints, tested: int | None = None) -> Vector:
        """For each partial match. Its next row counts as taken by the variable that is `tested`."""
        reference, value, field = self._bound.references[index]
        variable, starts, stops = reference.variable, partials[:, START], partials[:, NEXT]
        if variable is not None:
            starts = starts + partials[:, COUNTS : COUNTS + variable].sum(axis=1)
            stops = starts + partials[:, COUNTS + variable]
        if tested is not None and variable in (None, tested):
            stops = stops + 1
        if value is None:
            return from_numpy(stops - starts, field.type)
        if index not in self._ranges:
            self._ranges[index] = Ranges(self._value(index), self._order, field)
        if isinstance(reference.function, Measure):
            return self._ranges[index].aggregated(reference.function, starts, stops)
        places = starts + reference.offset if reference.function == "FIRST" else stops - 1 - reference.offset
        return self._ranges[index].at(places, starts, stops)

    def _for_partials(self, variable: int, partials: Ints) -> Vector:
        condition, frame = self._bound.conditions[variable], Frame(None, len(partials), self._now)
        assert condition
        frame.known |= {index: self.reference(index, partials, variable) for index in condition.columns}
        return condition.evaluate(frame)

    def _truths_for(self, partials: Ints) -> Bytes:
        automaton, current = self._automaton, partials[:, VARIABLE]
        truths = np.zeros((len(automaton.looking_back), len(partials)), np.uint8)
        if automaton.looking_back:
            enough = partials[np.arange(len(partials)), COUNTS + current] >= automaton.quantifiers["least"][current]
            furthest = np.where(enough, automaton.reach[current], current)
            for place, variable in enumerate(automaton.looking_back):
                (asking,) = ((current <= variable) & (furthest >= variable)).nonzero()
                if len(asking):
                    truths[place, asking] = _truths(self._for_partials(variable, partials.take(asking, axis=0)))
        return truths

    def fresh(self, starts: Ints) -> Ints:
        """A partial match that has taken nothing, for each of these rows that one could take."""
        first = self._automaton.quantifiers[0]
        starts = starts[self._of_rows[0, starts] != kernel.FALSE] if first["least"] else starts
        partials = np.zeros((len(starts), self.matches.shape[1]), np.int64)
        partials[:, START] = partials[:, NEXT] = starts
        return partials

    def run(self, partials: Ints, until: int) -> Ints:
        """Advance partial matches as far as the rows go. Gives those that await a row after the time `until`."""
        automaton, key_ends = self._automaton, frozen(self._edges[1:][self.key_of])
        outcome, within = (self.fates, self.ended), self._bound.pattern.within_ms or 0
        pending, all_parked, rounds = [partials], [partials[:0]], 0
        while pending:
            partials, rounds = pending.pop(), rounds + 1
            parked = np.empty_like(partials)
            going, waiting = kernel.sift(partials, key_ends, self.times, within, until, *outcome, parked)
            if waiting:
                all_parked.append(parked[:waiting].copy())
            if going:
                partials = partials[:going]
                if automaton.leaps and rounds % _ROUNDS_BEFORE_LEAP == 0 and going * _ROUNDS_BEFORE_LEAP < _LEAP_ROWS:
                    self._leap(partials, key_ends, _LEAP_ROWS // going)
                advanced = self._advanced(partials, self._truths_for(partials), *outcome, self.matches)
                pending += self._within_limits(advanced) if len(advanced) > going else [advanced]
        return np.concatenate(all_parked)

    def _advanced(self, partials: Ints, truths: Bytes, fates: Bytes, ended: Ints, matches: Ints) -> Ints:
        automaton = self._automaton
        into = np.empty((len(partials) * automaton.size, partials.shape[1]), np.int64)
        rules = automaton.quantifiers, frozen(self._of_rows), frozen(truths), automaton.places
        return into[: kernel.advance(frozen(partials), *rules, self.times, fates, ended, matches, into)]

    def _leap(self, partials: Ints, key_ends: Ints, most: int) -> None:
        """A round costs much the same for a few partial matches as for thousands, and a long match takes many rounds.

        So suppose that each goes on in its variable, try all of those steps in one round, and move it up to the first
        at which anything else happens. One that shares its first row with others has to keep in step with them.
        """
        starts, nexts, variables = partials[:, START], partials[:, NEXT], partials[:, VARIABLE]
        lengths = np.minimum(np.minimum(key_ends[starts] - nexts - 1, _LEAP_GROWTH * (nexts - starts)), most)
        shared = np.flatnonzero(starts[1:] == starts[:-1])
        lengths[shared] = lengths[shared + 1] = 0
        owners, firsts = np.arange(len(partials)).repeat(lengths), lengths.cumsum() - lengths
        supposed, each = partials[owners], np.arange(len(owners))
        supposed[:, NEXT] += each - firsts[owners]
        supposed[each, COUNTS + variables[owners]] += each - firsts[owners]
        lasted = self.times[supposed[:, NEXT] + 1] - self.times[supposed[:, START]]
        in_time = lasted < (self._bound.pattern.within_ms or FOREVER)
        truths, supposed[:, START] = self._truths_for(supposed), each
        fates = np.zeros(len(each), np.uint8)
        after = self._advanced(supposed, truths, fates, np.empty_like(each), np.empty_like(supposed))
        stays = np.bincount(after[:, START], minlength=len(each)) == 1
        stays[after[after[:, VARIABLE] != supposed[after[:, START], VARIABLE], START]] = False
        turns = np.append(np.flatnonzero(~(stays & in_time & (fates == kernel.DEAD))), len(each))
        leaps = np.minimum(turns[turns.searchsorted(firsts)] - firsts, lengths)
        partials[:, NEXT] += leaps
        partials[np.arange(len(partials)), COUNTS + variables] += leaps

    def _within_limits(self, partials: Ints) -> list[Ints]:
        """Partial matches that have branched, in parts of bounded size, without the keys that have too many."""
        starts = partials[:, START]
        crowded = starts[MOST_PARTIAL_MATCHES:] == starts[:-MOST_PARTIAL_MATCHES]
        self.overflowed[self.key_of[starts[MOST_PARTIAL_MATCHES:][crowded]]] = True
        if self.overflowed.any():
            partials = partials[~self.overflowed[self.key_of[starts]]]
        if len(partials) <= _MOST_AT_ONCE:
            return [partials]
        cut = int((partials[:, START] == partials[len(partials) // 2, START]).argmax())
        return [partials[cut:], partials[:cut]]

    def decide(self, parked: Ints) -> tuple[Ints, Ints, Ints]:
        """The first rows of the matches to give out; where each key's needed rows begin; and what is still open."""
        self.fates[self.overflowed[self.key_of]] = kernel.DEAD
        found, kept_from = np.empty(len(self.fates), np.int64), np.empty(len(self.overflowed), np.int64)
        skip = self._automaton.skip, self._bound.pattern.skip_target
        count = kernel.decide(self._edges, *skip, self.fates, self.ended, frozen(self.matches), found, kept_from)
        still = np.concatenate(
            [parked[self.fates[parked[:, START]] == kernel.OPEN], self.matches[self.fates == MATCHED]]
        )
        keys = self.key_of[still[:, START]]
        self.overflowed |= np.bincount(keys, minlength=len(kept_from)) > MOST_PARTIAL_MATCHES
        return found[:count], np.where(self.overflowed, self._edges[1:], kept_from), still[~self.overflowed[keys]]

    def problems(self) -> list[tuple[int, str]]:
        """For each partial match that was spoilt, the row at which that happened, and why."""
        pattern, found = self._bound.pattern, dict[tuple[int, int], str]()
        for partial in self.matches[self.fates == SPOILT]:
            row, variable = int(partial[NEXT]), int(partial[VARIABLE])
            if variable == len(pattern.variables):
                name = pattern.variables[pattern.skip_target].name
                problem = "has no row for it" if not partial[COUNTS + pattern.skip_target] else "starts with that row"
                found[row - 1, variable] = f"AFTER MATCH cannot SKIP {pattern.skip} {name}, since the match {problem}"
            elif (row, variable) not in found:
                why = cause(self._for_partials(variable, partial[None]).failures, 0)
                found[row, variable] = f"the condition of {pattern.variables[variable].name} cannot be computed: {why}"
        return [(row, why) for (row, _), why in found.items()]


def _truths(condition: Vector) -> Bytes:
    truths = np.broadcast_to(condition.true, condition.length).astype(np.uint8)
    if condition.failures:
        truths[failed(condition.failures, condition.length)] = kernel.FAILED
    return truths
