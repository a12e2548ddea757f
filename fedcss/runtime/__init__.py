"""How requests reach the sites: through Flower on Ray, or one after another."""
