"""Studies with a GRM: projection, likelihood, REML and moments."""
