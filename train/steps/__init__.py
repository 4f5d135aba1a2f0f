"""One step of training: the gradient, the optimiser, and CUDA graphs."""
