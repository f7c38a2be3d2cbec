"""What bsha offers: its commands, their options and the estimators.

Nothing here imports NumPy, so that help and usage errors are instant.
"""
