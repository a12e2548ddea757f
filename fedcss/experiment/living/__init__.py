"""Making a run out of a finished one: a longer run, or the run without one of its sites."""
