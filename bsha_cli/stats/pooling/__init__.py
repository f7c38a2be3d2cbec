"""h² pooled over space, from the unclipped moments and maps of their noise."""
