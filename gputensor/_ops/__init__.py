"""The primitives, by family. `_core/op.py` says what a record holds."""
