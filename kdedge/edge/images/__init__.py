"""List, decode and resize images. This folder goes to the device, so it stays valid on Python 3.6."""
