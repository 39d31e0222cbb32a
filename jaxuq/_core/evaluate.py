"""The one chunked and sharded evaluator.

A kernel maps a block of rows to a pytree of arrays with one row each. It is itself a pytree
(usually a `Partial` of a module-level function), so its arrays are arguments of the compiled
program and new values compile nothing.
"""

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from . import cluster
from .arrays import Array, is_traced
from .devices import WIDE_VECTORS, device_count, on_devices

Kernel: TypeAlias = Callable[[Any], Any]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A block's intermediates stay in a CPU's cache. An accelerator takes a whole chunk at once.
_CPU_BLOCK = 256
# Each size is one compilation. The last is the most that is ever evaluated in one call.
CHUNK_SIZES = (1, 16, 256, 1024, 4096, 16384, 65536)
_FEW_ROWS = 16
_WORTH_A_MESSAGE = 0.01  # seconds
WORKERS = min(os.cpu_count() or 1, 8)


@dataclass(frozen=True)
class HostKernel:
    """A kernel in plain Python: never traced, padded or run in threads."""

    function: Callable[[np.ndarray], np.ndarray]

    def __call__(self, rows: Any) -> np.ndarray:
        return self.function(rows)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def over_blocks(kernel: Kernel, rows: Shaped[Array, "n ..."], most: int = CHUNK_SIZES[-1]) -> Any:
    """Under a trace, `kernel` on at most `most` rows at a time."""
    count = len(rows)
    block = min(most, _CPU_BLOCK) if on_cpu() else most
    if count <= block:
        return kernel(rows)
    blocks = repeat_last(rows, -(-count // block) * block, jnp).reshape(-1, block, *rows.shape[1:])
    return jax.tree.map(
        lambda part: part.reshape(len(blocks) * block, *part.shape[2:])[:count],
        jax.lax.map(kernel, blocks),
    )


_map_blocks = jax.jit(over_blocks)
_map_blocks_at_once = jax.jit(over_blocks, compiler_options=WIDE_VECTORS)


def repeat_last(rows: Any, size: int, xp: Any) -> Any:
    # A real row, since zeros may lie outside the model's domain and poison gradients.
    if len(rows) == size:
        return rows
    return xp.concatenate([rows, xp.broadcast_to(rows[-1], (size - len(rows), *rows.shape[1:]))])


def chunk_size(count: int, most: int = CHUNK_SIZES[-1]) -> int:
    """The size of call for `count` rows. Padding wastes at most a fifth, or one block."""
    spare = max(count // 5, _CPU_BLOCK - 1)
    fits = [size for size in CHUNK_SIZES if size <= most and -count % size <= spare]
    return 1 if count == 1 else fits[-1]


def evaluate_chunk(kernel: Kernel, rows: Shaped[np.ndarray, "n ..."], size: int) -> Any:
    """One call on at most `size` concrete rows, by this process's devices, returned on the host."""
    if isinstance(kernel, HostKernel):
        return kernel(rows)
    if size > _FEW_ROWS and (devices := device_count()) > 1:
        parts = np.array_split(rows, min(devices, len(rows)))
        blocks = [(repeat_last(part, -(-size // devices), np),) for part in parts]
        return jax.tree.map(
            lambda *each: np.concatenate([e[: len(p)] for e, p in zip(each, parts, strict=True)]),
            *on_devices(_map_blocks, (), kernel, blocks),
        )
    padded = _map_blocks_at_once(kernel, repeat_last(rows, size, np))
    return jax.tree.map(lambda part: np.asarray(part)[: len(rows)], padded)


def in_parallel(
    task: Callable[[Item], Outcome], items: Sequence[Item], kernel: Kernel | None
) -> Iterator[Outcome]:
    """Tasks that call `kernel`, in order and a few ahead: XLA gives each loop a single core."""
    if len(items) == 1 or isinstance(kernel, HostKernel):
        yield from map(task, items)
        return
    device = jax.default_device.value

    def placed(item: Item) -> Outcome:
        with jax.default_device(device):  # which a thread does not inherit
            return task(item)

    pending: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        for item in items:
            pending.append(pool.submit(placed, item))
            if len(pending) > WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def evaluate(kernel: Kernel, rows: Shaped[Array, "n ..."]) -> Any:
    """Apply `kernel` to every row. The result is on the host, unless anything is traced.

    Within `cluster.together`, each process evaluates a share of the rows.
    """
    if isinstance(kernel, HostKernel):
        return cluster.shared_rows(kernel, rows)
    if under_a_trace(kernel, rows) or not len(rows) or _on_accelerator(rows):
        return _map_blocks(kernel, rows)
    return cluster.shared_rows(functools.partial(_in_chunks, kernel), np.asarray(rows))


def _in_chunks(kernel: Kernel, rows: Shaped[np.ndarray, "n ..."]) -> Any:
    size = chunk_size(len(rows))
    if len(rows) <= size:
        return evaluate_chunk(kernel, rows, size)
    starts = range(0, len(rows), size)
    parts = in_parallel(lambda i: evaluate_chunk(kernel, rows[i : i + size], size), starts, kernel)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def on_host(kernel: Kernel, rows: Shaped[Array, "n ..."]) -> Any:
    """`evaluate` of a concrete kernel and rows, as NumPy arrays even while a trace is open."""
    with jax.ensure_compile_time_eval():
        return jax.tree.map(np.asarray, evaluate(kernel, rows))


def _on_accelerator(rows: Array) -> bool:
    return isinstance(rows, jax.Array) and all(d.platform != "cpu" for d in rows.devices())


def under_a_trace(*values: Any) -> bool:
    """Whether a compiled call would return tracers: under jit it does for any `values`."""
    return is_traced(values) or is_traced(jax.device_put(0.0))


@functools.partial(jax.jit, static_argnums=0)
def _leading_blocks(block: int, kernel: Kernel, rows: Array, blocks: Array) -> Array:
    def fill(number: Array, results: Array) -> Array:
        part = kernel(jax.lax.dynamic_slice_in_dim(rows, number * block, block))
        return jax.lax.dynamic_update_slice_in_dim(results, part, number * block, 0)

    one = jax.eval_shape(kernel, rows[:block])
    return jax.lax.fori_loop(0, blocks, fill, jnp.zeros((len(rows), *one.shape[1:]), one.dtype))


class Repeated:
    """A kernel that is called many times, on any number of rows, and compiled only once.

    It runs `block` rows at a time and at most `most` in a device's call. Slow calls share the
    cores and, within `cluster.together`, the processes.
    """

    def __init__(self, kernel: Kernel, block: int, most: int) -> None:
        self._kernel, self._most = kernel, most
        self._block = block if on_cpu() else max(most // device_count(), 1)
        self._seconds_a_block = self._agreed_seconds = 0.0
        self._joint_calls = 0

    def __call__(self, rows: Shaped[np.ndarray, "n ..."]) -> np.ndarray:
        if isinstance(self._kernel, HostKernel):
            return self._kernel(rows)
        if not cluster.sharing():
            return self._here(rows)
        if self._is_worth_sharing(rows):
            return cluster.shared_rows(self._here, rows)
        with cluster.this_process_only():
            return self._here(rows)

    def _is_worth_sharing(self, rows: np.ndarray) -> bool:
        """The same answer in every process, so their clocks are compared ever more seldom."""
        self._joint_calls += 1
        if self._joint_calls == 1:
            with cluster.this_process_only():
                witnesses = self._here(rows[: self._block])
            cluster.require_alike({"the model": witnesses})
        if self._joint_calls.bit_count() == 1:
            self._agreed_seconds = min(cluster.gathered(self._seconds_a_block, "timing"))
        return (len(rows) - 1) // self._block * self._agreed_seconds > _WORTH_A_MESSAGE

    def _here(self, rows: np.ndarray) -> np.ndarray:
        blocks, devices = -(-len(rows) // self._block), device_count()
        threaded = on_cpu() and devices == 1 and blocks * self._seconds_a_block > 1e-3
        most = self._most // self._block
        size = min(-(-blocks // (WORKERS if threaded else devices)), most) * self._block
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        waves = [parts[first : first + devices] for first in range(0, len(parts), devices)]
        results = in_parallel(self._once, waves, None) if threaded else map(self._once, waves)
        return np.concatenate([part for wave in results for part in wave])

    def _once(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        start = time.perf_counter()
        padded = [(repeat_last(p, self._most, np), -(-len(p) // self._block)) for p in parts]
        results = on_devices(_leading_blocks, (self._block,), self._kernel, padded)
        self._seconds_a_block = (time.perf_counter() - start) / sum(count for _, count in padded)
        return [result[: len(part)] for result, part in zip(results, parts, strict=True)]
