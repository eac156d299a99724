"""Where a line's frames come from and go. This folder goes to the device, so it stays valid on Python 3.6."""
