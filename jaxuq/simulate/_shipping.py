"""A simulator on its way to another process."""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError

from . import _calling
from ._reads import GENERATORS, reads


def pack(task: Callable[..., Any], function: Any) -> bytes:
    """`function` is the user's part of `task`."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) in GENERATORS:  # copies would give every worker the same numbers
                return np.random.default_rng if type(value) is GENERATORS[0] else type(value), ()
            return super().reducer_override(value)

    cloudpickle.register_pickle_by_value(_calling)
    parcel = io.BytesIO()
    try:
        Pickler(parcel).dump((task, reads(function).settings, _calling.whereabouts()))
    except Exception as error:
        raise InputError(
            f"The simulator cannot be sent to another process: {error}. Create that object "
            "inside the function, or pass workers=1 to run it in this process."
        ) from error
    return parcel.getvalue()


@functools.lru_cache(maxsize=1)
def _unpacked(parcel: bytes, campaign: str) -> Callable[..., Any]:
    return _calling.unpack(parcel)


class Portable:
    """A task that any executor can send, even with plain pickle. Threads call it as it is."""

    def __init__(self, task: Callable[..., Any], function: Any, campaign: str) -> None:
        self._task, self._function, self._campaign = task, function, campaign
        self.__name__ = "run"  # Dask names its tasks by this

    @functools.cached_property
    def parcel(self) -> bytes:
        return pack(self._task, self._function)

    def __call__(self, *batch: Any) -> Any:
        return self._task(*batch)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (_on_arrival, self.parcel, self._campaign)


def _on_arrival(parcel: bytes, campaign: str, *batch: Any) -> Any:
    # Not while unpickling, where an error would break the executor or its scheduler.
    return _unpacked(parcel, campaign)(*batch)
