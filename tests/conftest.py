import os

# Test workers share the cores, where BLAS threads would only wait on each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from pathlib import Path

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")

_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: (
        _compiled.append(event) if event.endswith("backend_compile_duration") else None
    )
)


@pytest.fixture(autouse=True, scope="module")
def _forget_old_programs():
    """Each one holds memory maps, and at Linux's limit on those the process crashes."""
    if len(_compiled) > 1000:
        jax.clear_caches()
        _compiled.clear()


@pytest.fixture
def compilations():
    """`compilations(f)` calls f and returns how many programs it compiled."""

    def count(function):
        before = len(_compiled)
        function()
        return len(_compiled) - before

    return count


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("JAXUQ_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the measured data sets are absent; set JAXUQ_DATA to their folder")
    return folder
