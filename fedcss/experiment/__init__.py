"""From files and names to finished runs: lookup, sweeps, planning and batches."""
