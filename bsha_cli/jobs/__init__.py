"""What every step does around its own work."""
