"""From plans to run folders, in one process, on Ray or on real machines."""
