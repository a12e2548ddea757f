"""From files and names to plans, with every problem found before anything trains."""
