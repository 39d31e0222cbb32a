"""Plumbing shared by every layer. Importing it turns on 64-bit floats in JAX."""

import jax

jax.config.update("jax_enable_x64", True)
