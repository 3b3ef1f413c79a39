"""The views of one run that list its kernels and steps. Exactly one of them is read."""
