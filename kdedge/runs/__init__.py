"""The run folder: its settings, its records and its lock."""
