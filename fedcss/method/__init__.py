"""The protocols of a method: frozen options, a site half and a server half."""
