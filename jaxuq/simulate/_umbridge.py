"""A model behind a UM-Bridge server as a simulator."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, UInt32

from jaxuq._core.errors import InputError, check_count, check_type, listing

from ._calling import Report, guarded
from ._external import External, Job, Setting, integer_seed


class UMBridge(External):
    """The model `name` of the server at `url`, or its only one. `config` goes with each request.

    A point is split, in order, into the model's input vectors, and its output vectors are joined.
    `seed` names the entry of `config` that is to hold an integer from `run`'s key.
    """

    def __init__(
        self,
        url: str,
        name: str | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        seed: str | None = None,
        retries: int = 0,
    ) -> None:
        check_type("url", url, str, '"http://localhost:4242"')
        self.url, self.name, self.seed = url.rstrip("/"), name, seed
        self.retries = check_count("retries", retries, 0)
        try:
            self.config = json.loads(json.dumps(dict(config or {}), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(f"config must be a dict that JSON can hold: {error}.") from None

    def __repr__(self) -> str:
        return f"UMBridge({self.url!r}, {self.name!r})"

    def _served_name(self) -> str:
        try:
            served = _library().supported_models(self.url)
        except (OSError, KeyError, TypeError) as error:
            raise ConnectionError(f"No UM-Bridge server answers at {self.url}: {error}") from None
        if self.name not in served and (self.name is not None or len(served) != 1):
            raise InputError(f"name must be one of {listing(served)}, not {self.name!r}.")
        return self.name or served[0]

    def version(self) -> tuple[str, None]:
        # With the address, since most models are called "forward".
        return f"{self.url} {self._served_name()} {json.dumps(self.config, sort_keys=True)}", None

    def job(self, setting: Setting) -> Job:
        if setting.timeout:
            raise InputError("UM-Bridge cannot end a run, so a timeout must be the server's own.")
        model = _library().HTTPModel(self.url, self._served_name())
        if not model.supports_evaluate():
            raise InputError(f"The model {model.name!r} at {self.url} does not offer Evaluate.")
        sizes, names = model.get_input_sizes(self.config), setting.inputs.names
        if sum(sizes) != len(names):
            raise InputError(
                f"The model {model.name!r} takes {sum(sizes)} values, in vectors of {sizes}, but "
                f"the inputs are {listing(names)}."
            )
        attempt = functools.partial(self._attempt, model, np.cumsum(sizes)[:-1])
        return Job(attempt, takes_key=bool(self.seed))

    def _attempt(
        self,
        model: Any,
        splits: Any,
        point: Float[np.ndarray, " d"],
        words: UInt32[np.ndarray, "2"] | None,
        row: int,
    ) -> Report:
        seeded = {self.seed: integer_seed(words)} if self.seed and words is not None else {}
        vectors = [part.tolist() for part in np.split(point, splits)]
        report = guarded(lambda: np.concatenate(model(vectors, self.config | seeded)).squeeze())
        if "log" in report:
            self._served_name()  # raises if the server is gone, which is no fault of this run
            if report["reason"].startswith("JSONDecodeError"):
                report["reason"] = "The server's model raised or gave NaN; see the server's log."
        return report


def _library() -> Any:
    try:
        import umbridge
    except ImportError as error:
        raise ImportError(f'uq.UMBridge needs `pip install ".[umbridge]"`: {error}.') from None
    return umbridge
