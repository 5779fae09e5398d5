"""Grids, volumes, resampling, skeletons and surfaces."""
