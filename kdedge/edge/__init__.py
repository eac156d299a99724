"""All that a line needs. This folder and those below it go to the device, so they stay valid on Python 3.6."""
