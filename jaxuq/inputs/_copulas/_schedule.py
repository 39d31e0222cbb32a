"""A vine's maps and density as a list of steps, each one formula on two rows of a work space.

Under jit the list is one loop that switches between the formulas, so that compiling takes as long
for forty inputs as for four.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST

from ._base import Columns, member
from ._logits import FARTHEST_SCORE, logit_of_score, score_of_logit
from ._pairs import Pair, Values


@storable
@dataclass(frozen=True)
class Edge:
    """The copula of two columns given others. `first` is drawn after `second` and `given`."""

    first: int
    second: int
    given: tuple[int, ...]
    signs: tuple[int, int]  # -1 where the pair applies to the reversed variable
    stack: int = 0
    rows: tuple[int, int] = (0, 0)  # of the pair in its stack, and of the swapped pair

    @property
    def columns(self) -> set[int]:
        return {self.first, self.second, *self.given}


class _Step(NamedTuple):
    formula: Any
    row: Any
    first: Any
    second: Any
    first_sign: Any
    second_sign: Any
    result: Any


class Schedule(NamedTuple):
    formulas: tuple[tuple[str, int], ...]  # a method of a stack's pairs, or a change of scale
    steps: tuple[_Step, ...]
    outputs: tuple[int, ...]
    slots: int


_CONVERSIONS = {"logit": logit_of_score, "score": score_of_logit}


class _Planner:
    """Numbers the values: first the given columns, then the result of each step."""

    def __init__(self, edges: Sequence[Edge], in_logits: Sequence[bool], width: int) -> None:
        self._in_logits, self._width = in_logits, width
        self._formulas: dict[tuple[str, int], int] = {}
        self._steps: dict[tuple[int, ...], int] = {}
        self._is_logit = [False] * width
        self._other_scale: dict[int, int] = {}
        self.edges_of = [[e for e in edges if c in (e.first, e.second)] for c in range(width)]
        # A column's value given others, by the last edge that conditioned it.
        self.known: dict[tuple[int, Edge | None], int] = {}

    def _add(self, formula: tuple[str, int], operands: tuple[int, ...], is_logit: bool) -> int:
        step = self._formulas.setdefault(formula, len(self._formulas)), *operands
        if step not in self._steps:
            self._steps[step] = len(self._is_logit)
            self._is_logit.append(is_logit)
        return self._steps[step]

    def scaled(self, value: int, as_logit: bool) -> int:
        if self._is_logit[value] == as_logit:
            return value
        if value not in self._other_scale:
            formula = "logit" if as_logit else "score", -1
            other = self._add(formula, (0, value, value, 1, 1), as_logit)
            self._other_scale |= {value: other, other: value}
        return self._other_scale[value]

    def apply(self, method: str, edge: Edge, column: int, own: int) -> int:
        """A method of the edge's pair, with the value `own` of `column` as its first variable."""
        side, in_logits = int(column == edge.second), self._in_logits[edge.stack]
        other = self.entering(edge, (edge.second, edge.first)[side])
        values = self.scaled(own, in_logits), self.scaled(other, in_logits)
        first_sign, second_sign = edge.signs[side], edge.signs[1 - side]
        operands = edge.rows[side], *values, first_sign, second_sign
        return self._add((method, edge.stack), operands, in_logits)

    def before(self, edge: Edge, column: int) -> Edge | None:
        """Independent pairs are left out, so this edge may lie several trees lower."""
        within = {column, *edge.given}
        earlier = (other for other in self.edges_of[column] if other.columns <= within)
        return max(earlier, key=lambda other: len(other.given), default=None)

    def entering(self, edge: Edge, column: int) -> int:
        return self.leaving(self.before(edge, column), column)

    def leaving(self, edge: Edge | None, column: int) -> int:
        if (column, edge) not in self.known:
            assert edge is not None
            own = self.entering(edge, column)
            self.known[column, edge] = self.apply("conditional", edge, column, own)
        return self.known[column, edge]

    def schedule(self, outputs: Sequence[int]) -> Schedule:
        """A slot is used again once its value has been read for the last time."""
        steps = [_Step._make((*operands, value)) for operands, value in self._steps.items()]
        last_read = {value: step.result for step in steps for value in (step.first, step.second)}
        last_read |= dict.fromkeys(outputs, -1)
        slot, count, placed = {column: column for column in range(self._width)}, self._width, []
        free: list[int] = []
        for step in steps:
            free += [slot[v] for v in {step.first, step.second} if last_read[v] == step.result]
            slot[step.result], count = (free.pop(), count) if free else (count, count + 1)
            free += [] if step.result in last_read else [slot[step.result]]
            first, second, result = slot[step.first], slot[step.second], slot[step.result]
            placed.append(step._replace(first=first, second=second, result=result))
        formulas = tuple(self._formulas)
        return Schedule(formulas, tuple(placed), tuple(slot[value] for value in outputs), count)


@functools.lru_cache(maxsize=64)
def plan(task: str, edges: tuple[Edge, ...], in_logits: tuple[bool, ...], width: int) -> Schedule:
    """`edges` are in the order in which their first columns are drawn, and then by tree."""
    planner, chains = _Planner(edges, in_logits, width), dict[int, list[Edge]]()
    for edge in edges:
        chains.setdefault(edge.first, []).append(edge)
    planner.known = {(column, None): column for column in range(width)}
    outputs = list(range(width))
    if task == "log_density":
        for edge in edges:
            planner.apply(task, edge, edge.first, planner.entering(edge, edge.first))
        return planner.schedule([])
    for column, chain in chains.items():
        if task == "decorrelate":
            outputs[column] = planner.leaving(chain[-1], column)
            continue
        for edge in reversed(chain):
            planner.known[column, edge] = outputs[column]
            outputs[column] = planner.apply("quantile", edge, column, outputs[column])
        planner.known[column, None] = outputs[column]
    return planner.schedule([planner.scaled(value, as_logit=False) for value in outputs])


def _evaluate(
    formula: tuple[str, int], stacks: Sequence[Pair], xp: Any, step: _Step, a: Values, b: Values
) -> Values:
    method, stack = formula
    if method in _CONVERSIONS:
        return _CONVERSIONS[method](a, xp)
    pair = member(stacks[stack], step.row)
    value = getattr(pair, method)(step.first_sign * a, step.second_sign * b, xp)
    if method == "log_density":
        return value
    value = value if pair.in_logits else xp.clip(value, -FARTHEST_SCORE, FARTHEST_SCORE)
    return step.first_sign * value


def run(
    schedule: Schedule, stacks: Sequence[Pair], columns: Columns, xp: Any
) -> tuple[Columns, Values]:
    """The outputs, and the sum of the log-densities that were met."""
    formulas = [functools.partial(_evaluate, formula, stacks, xp) for formula in schedule.formulas]
    counted = np.array([method == "log_density" for method, _ in schedule.formulas])
    total, outputs = xp.zeros(columns.shape[1]), np.array(schedule.outputs, int)
    slots = xp.concatenate([columns, xp.zeros((schedule.slots - len(columns), len(total)))])
    if xp is HOST or not schedule.steps:
        for step in schedule.steps:
            slots[step.result] = formulas[step.formula](step, slots[step.first], slots[step.second])
            if counted[step.formula]:
                total += slots[step.result]
        return slots[outputs], total

    def advance(state: tuple[Any, Values], step: _Step) -> tuple[tuple[Any, Values], None]:
        slots, total = state
        value = jax.lax.switch(step.formula, formulas, step, slots[step.first], slots[step.second])
        if counted.any():
            total = total + xp.where(xp.asarray(counted)[step.formula], value, 0)
        return (jax.lax.dynamic_update_index_in_dim(slots, value, step.result, 0), total), None

    slots, total = jax.lax.scan(advance, (slots, total), _Step(*np.array(schedule.steps).T))[0]
    return slots[outputs], total
