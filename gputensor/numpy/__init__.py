"""NumPy's spellings on tensors: `import gputensor.numpy as np`."""

__all__: list[str] = []
