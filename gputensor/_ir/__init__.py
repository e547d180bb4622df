"""The graph of a function, and the transform that makes one by tracing."""
