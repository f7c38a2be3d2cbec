"""Studies with a known answer."""
