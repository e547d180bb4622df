"""gputensor beside NumPy, PyTorch, JAX and CuPy, in one run: `python -m benchmarks --help`."""
