"""Tables made from plans and from saved runs."""
