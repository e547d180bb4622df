"""Dtypes, devices, the bare tensor, the primitive and the one dispatch point."""
