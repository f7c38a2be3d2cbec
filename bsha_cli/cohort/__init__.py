"""Who is in the analysis, and whose scans failed."""
