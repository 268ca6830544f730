"""A rank's share of the weights and the optimizer's state, and the files that hold them."""
