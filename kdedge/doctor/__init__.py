"""Check this machine's set-up. Libraries are tried in child processes, as some of them crash on import."""
