"""Exact answer distributions (paper §5.5): from the probabilities of replies to Eq. 2."""
