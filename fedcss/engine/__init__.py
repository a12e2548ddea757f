"""The step and round loop, the gate, and a site's side of both."""
