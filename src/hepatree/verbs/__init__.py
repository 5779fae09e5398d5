"""The public verbs: each command calls the function of its name."""
