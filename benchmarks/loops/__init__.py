"""Textbook NumPy programs with loops, timed beside NumPy, Numba and JAX."""
