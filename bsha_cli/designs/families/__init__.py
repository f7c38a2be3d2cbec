"""Twins and their families."""
