"""Skeletons, branches and the two trees."""
