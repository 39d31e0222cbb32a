"""One compiled program on all of this process's devices, each with its own part of the work.

Devices never talk to each other here, so one may loop for longer than another, and calls from
several threads cannot deadlock.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# XLA leaves half of an AVX-512 register unused unless told. Only an outermost jit takes options.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_AXIS = "jaxuq"


def device_count() -> int:
    """How many devices share the work: one, if the user has taken charge of placing it."""
    count = jax.local_device_count()
    if count == 1 or jax.default_device.value is not None:
        return 1
    return count if jax.sharding.get_abstract_mesh().empty else 1


def on_devices(
    program: Callable[..., Any], static: tuple[Any, ...], shared: Any, parts: Sequence[Any]
) -> list[Any]:
    """`program(*static, shared, *part)` for each part, on the host. There is one a device at most.

    The parts have the same shapes. `program` is jitted, with `static` as its static arguments.
    """
    if (count := device_count()) == 1:
        return [jax.tree.map(np.asarray, program(*static, shared, *part)) for part in parts]
    mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
    everywhere = NamedSharding(mesh, PartitionSpec())
    # An array that is committed to one device would otherwise be refused.
    shared = jax.tree.map(
        lambda leaf: jax.device_put(leaf, everywhere) if isinstance(leaf, jax.Array) else leaf,
        shared,
    )
    filled = [*parts, *[parts[-1]] * (count - len(parts))]
    stack = jax.tree.map(lambda *each: np.stack(each), *filled)
    busy = np.arange(count) < len(parts)
    results = jax.device_get(_sharded(program, static, mesh, shared, stack, busy))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(parts))]


@functools.partial(jax.jit, static_argnums=(0, 1, 2), compiler_options=WIDE_VECTORS)
def _sharded(
    program: Callable[..., Any],
    static: tuple[Any, ...],
    mesh: Mesh,
    shared: Any,
    stack: Any,
    busy: jax.Array,
) -> Any:
    def on_one(shared: Any, stack: Any, busy: jax.Array) -> Any:
        def work() -> Any:
            result = program(*static, shared, *jax.tree.map(lambda leaf: leaf[0], stack))
            return jax.tree.map(lambda leaf: leaf[None], result)

        return jax.lax.cond(
            busy[0], work, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(work))
        )

    each, whole = PartitionSpec(_AXIS), PartitionSpec()
    # The check would refuse a user's loop whose state starts as a constant.
    return jax.shard_map(
        on_one, mesh=mesh, in_specs=(whole, each, each), out_specs=each, check_vma=False
    )(shared, stack, busy)
