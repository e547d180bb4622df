"""Work that runs somewhere else: on a device's own thread, on several devices, or in another process."""
