"""Runs the steps of a config, here or on Slurm."""
