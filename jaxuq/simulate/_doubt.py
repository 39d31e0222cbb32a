"""Telling a broken setup from runs that fail on their own account."""

from collections import Counter
from typing import Any

from jaxuq._core.errors import ModelFailure

from ._outcome import Form, Outcome, describe


class Doubt:
    """`streak` names the errors since the last run that worked, and `control` a run that did."""

    def __init__(self, patience: int) -> None:
        self.streak: list[Any] = []
        self.control: Any = None
        self.has_spread = False
        self._patience, self._first = patience, Outcome()
        self._forms: Counter[Form] = Counter()

    def note(self, run: Any, outcome: Outcome) -> None:
        if outcome.is_error:
            self._first = self._first if self.streak else outcome
            self.streak.append(run)
            return
        self.streak.clear()
        if outcome.y is not None:
            self._forms[outcome.form] += 1

    def holds(self, under_way: int) -> bool:
        """Whether to start no more. Failures end first, so each run under way excuses one."""
        limit = self._patience if self.has_spread else -(-self._patience // 2)
        return len(self.streak) >= limit + under_way

    def check_forms(self) -> None:
        if len(forms := self._forms) > 2 and forms.total() >= self._patience:
            (first, count), (second, _) = forms.most_common(2)
            if 2 * count < forms.total():
                raise ModelFailure(
                    f"The outputs must be alike, but have {describe(first)}, {describe(second)} "
                    "and others. Put each on one common grid."
                )

    def cleared(self) -> None:
        self.streak.clear()
        self._patience *= 2

    def verdict(self) -> ModelFailure:
        first = self._first
        tried = "and none has worked" if self.control is None else "as did one that worked before"
        return ModelFailure(
            f"Stopped, since {len(self.streak)} runs in a row failed, {tried}. They will be run "
            "again next time; if such failures are expected, raise patience=. The first: "
            + "\n".join(filter(None, [first.reason, first.folder, first.log.rstrip()]))
        )
