"""One step of training: the gradient, the optimiser, and replaying both on a GPU."""
