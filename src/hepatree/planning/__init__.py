"""Measurements of an anatomy: pure functions with typed results. Nothing here imports torch."""
