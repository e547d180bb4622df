"""The catalogue of ops, and the ways for users to add to it."""
