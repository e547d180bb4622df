"""The devices, and the kernel pipeline that they share."""
