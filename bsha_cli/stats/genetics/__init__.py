"""Genotype QC, the GRM and relatives."""
