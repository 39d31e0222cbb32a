"""`vmap` that cannot hang a CPU.

Before 0.11.2, jaxlib spreads a large batch of LAPACK calls over the thread pool from which it was
itself called, and waits. As many such batches as there are cores then wait for ever.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from .evaluate import on_cpu

_LAPACK = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"),
    *("qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"),
}
# Operations in a batch, well under the number at which jaxlib starts to spread it.
_SMALL_WORK = 20_000


def lapack_work(jaxpr: Any) -> int:
    """Roughly the operations in the program's largest call of LAPACK."""
    work = [0]
    for equation in jaxpr.eqns:
        work += map(lapack_work, jaxprs_in_params(equation.params))
        if (name := equation.primitive.name) in _LAPACK:
            operands = [variable.aval for variable in equation.invars]
            side = 8 if name == "tridiagonal_solve" else operands[0].shape[-1]
            work.append(side * max(operand.size for operand in operands))
    return max(work)


def map_rows(function: Callable[..., Any], *rows: Any, work: int | None = None) -> Any:
    """`jax.vmap(function)(*rows)`. `work` is the function's `lapack_work`, if that is known."""
    count = len(jax.tree.leaves(rows)[0])
    # Even for one row, vmap would make a solver's loop copy its whole state at every step.
    if count == 1:
        one = function(*jax.tree.map(lambda part: part[0], rows))
        return jax.tree.map(lambda part: jax.numpy.asarray(part)[None], one)
    if work is None:
        one = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), rows)
        work = lapack_work(jax.make_jaxpr(function)(*one).jaxpr)
    if count * work <= _SMALL_WORK or not on_cpu():
        return jax.vmap(function)(*rows)
    size = max(size for size in range(1, max(_SMALL_WORK // work, 1) + 1) if count % size == 0)
    return jax.lax.map(lambda row: function(*row), rows, batch_size=size if size > 1 else None)
