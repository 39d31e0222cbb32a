"""Chains divided among processes, then among devices or cores."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxuq._core import cluster
from jaxuq._core.devices import device_count, on_devices
from jaxuq._core.evaluate import WORKERS, in_parallel, on_cpu, repeat_last

Members = Int[np.ndarray, " size"]


class Groups:
    """This process's chains, in groups of one `size`, each of which is one compiled call.

    With `apart`, no chain on a CPU waits for another's longer step.
    """

    def __init__(self, chains: int, apart: bool) -> None:
        self._own = np.arange(chains)[cluster.own_share(chains)]
        count, groups = max(len(self._own), 1), device_count()
        if on_cpu() and apart:
            groups = count
        elif on_cpu() and groups == 1:
            groups = max(g for g in range(1, WORKERS + 1) if count % g == 0)
        self.size = -(-count // groups)

    def run(
        self,
        program: Callable[..., Any],
        static: tuple[Any, ...],
        shared: Any,
        arguments_of: Callable[[Members], tuple[Any, ...]],
        kept: Callable[[Any], Any],
    ) -> Any:
        """For all chains, what is `kept` of the results, as arrays with one row a chain."""
        own, devices = self._own, device_count()
        members = repeat_last(own, -(-len(own) // self.size) * self.size, np)
        groups = members.reshape(-1, self.size)

        def of_wave(first: int) -> list[Any]:
            parts = [arguments_of(group) for group in groups[first : first + devices]]
            return list(map(kept, on_devices(program, static, shared, parts)))

        with cluster.this_process_only():
            waves = in_parallel(of_wave, range(0, len(groups), devices), None)
            results = [result for wave in waves for result in wave] or [None]
        whole = jax.tree.map(lambda *each: np.concatenate(each)[: len(own)], *results)
        return cluster.joined(whole, "chains")


def agreed_steps(most: int) -> int:
    """How far every process runs its chains, since each one's wish follows its own clock."""
    return min(cluster.gathered(most, "steps"))
