"""Synthetic livers with exact labels, and label noise."""
