"""An analysis of one subject by all the processes of a cluster."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from jaxuq._core.cluster import this_process_only, together
from jaxuq._core.evaluate import evaluate, under_a_trace
from jaxuq._core.random import Key, stream_seed
from jaxuq.design import draw

from ._subject import Subject

_WITNESSES = 16


def jointly(
    subject: Subject, analysis: str, key: Key, **settings: Any
) -> AbstractContextManager[None]:
    """Within it, `evaluate` divides its rows among the processes, once their calls prove alike."""

    def arguments() -> dict[str, Any]:
        points = draw(subject.inputs, stream_seed(0), np.arange(_WITNESSES, dtype=np.uint64))
        # Code cannot be compared, so a few outputs stand for it, unless they may take hours.
        outputs = None if subject.is_black_box else evaluate(subject.kernel, points)
        given = {"key": stream_seed(key), "on_failure": subject.on_failure, **settings}
        return given | {"inputs": points, "the model": outputs}

    traced = under_a_trace(subject.kernel, subject.inputs)
    return this_process_only() if traced else together(analysis, arguments)
