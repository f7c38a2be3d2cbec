"""Neighbour graphs, clusters, TFCE and smoothing."""
