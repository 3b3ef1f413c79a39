"""`perfguard calibrate`: fitting the cost model to measured kernels."""
