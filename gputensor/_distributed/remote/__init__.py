"""Devices in other processes, reached through Dask's `distributed`."""
