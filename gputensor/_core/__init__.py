"""Dtypes, devices, tensors, the op record and the one dispatch point."""
