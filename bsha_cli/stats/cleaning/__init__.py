"""From data as labs have them to values that the likelihood can trust. Arrays are (voxels, people)."""
