"""Messages between the processes of `jax.distributed`, in turns that all of them take.

Short ones go through the coordinator's store. Unlike a collective, that can wait for hours, be
interrupted, and notice that a process has ended. Long ones follow in one all-gather.
"""

import atexit
import functools
import io
import itertools
import pickle
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .errors import InputError

LONGEST_NOTE = 2**16
_PATIENCE_MS = 1000
_TURNS = itertools.count()
_NUMPY_NAMES = {"dtype", "ndarray", "scalar", "_frombuffer", "_reconstruct"}


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return np.asarray(value).__reduce__() if isinstance(value, jax.Array) else NotImplemented


class _Reader(pickle.Unpickler):
    """Only arrays and jaxuq's own classes, so that a message cannot name code to run."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "jaxuq" and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        if package == "numpy" and name in _NUMPY_NAMES:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a message.")


def encoded(value: Any) -> bytes:
    _Writer(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue()


def decoded(message: bytes) -> Any:
    return _Reader(io.BytesIO(message)).load()


def _store() -> Any:
    from jax._src.distributed import global_state  # JAX has no public name for it

    return global_state.client


def post(note: Any) -> int:
    """Take the next turn, without waiting for the others."""
    turn = next(_TURNS)
    _store().key_value_set_bytes(f"jaxuq/{turn}/{jax.process_index()}", encoded(note))
    return turn


def swapped(note: Any) -> list[Any]:
    """Every process's note for the next turn."""
    turn, own = post(note), jax.process_index()
    notes = [note if rank == own else _awaited(turn, rank) for rank in range(jax.process_count())]
    # All have come to this turn, so none will read the last one again.
    _store().key_value_delete(f"jaxuq/{turn - 1}/{own}")
    return notes


def _awaited(turn: int, rank: int) -> Any:
    ended = False
    while True:
        try:
            key = f"jaxuq/{turn}/{rank}"
            return decoded(_store().blocking_key_value_get_bytes(key, _PATIENCE_MS))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
        if ended:
            raise InputError(
                f"Process {rank} has ended without making this call. Make it in every process, "
                "or inside `with uq.this_process_only():`."
            )
        ended = any(who == str(rank) for _, who in _store().key_value_dir_get("jaxuq/ended"))


# It runs before JAX's own, which was registered earlier and waits for the other processes.
@atexit.register
def _sign_off() -> None:
    if jax.distributed.is_initialized():
        from jax._src.distributed import global_state

        rank = global_state.process_id
        _store().key_value_set(f"jaxuq/ended/{rank}", str(rank), allow_overwrite=True)


def all_gathered(message: bytes, lengths: list[int]) -> list[bytes]:
    """Every process's message, given how long each is."""
    firsts = [jax.local_devices(rank)[0] for rank in range(len(lengths))]
    mesh = Mesh(np.array(firsts), ("processes",))
    # A power of two, so that few programs are compiled.
    own = np.zeros((1, 1 << (max(lengths) - 1).bit_length()), np.uint8)
    own[0, : len(message)] = np.frombuffer(message, np.uint8)
    with jax.set_mesh(mesh):
        rows = jax.make_array_from_process_local_data(
            NamedSharding(mesh, PartitionSpec("processes")), own
        )
        whole = np.asarray(_replicated(mesh)(rows))
    return [row[:length].tobytes() for row, length in zip(whole, lengths, strict=True)]


@functools.cache
def _replicated(mesh: Mesh) -> Any:
    return jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))
