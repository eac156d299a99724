"""From a run to a bundle, on the workstation."""
