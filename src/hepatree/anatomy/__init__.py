"""The liver and its trees. Nothing here imports torch."""
