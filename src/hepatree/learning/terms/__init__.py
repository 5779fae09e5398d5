"""Loss terms: each is a function from a Step to a number."""
