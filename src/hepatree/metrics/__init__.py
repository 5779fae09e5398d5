"""Overlap, surface distance and topology."""
