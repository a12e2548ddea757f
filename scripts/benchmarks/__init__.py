"""Benchmarks: each module's `measure` times fedcss beside a baseline in the same run."""
