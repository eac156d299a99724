"""The commands that need the full kdedge, and are not in kdedge.pyz."""
