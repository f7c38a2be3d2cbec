"""People whose relatedness is a GRM."""
