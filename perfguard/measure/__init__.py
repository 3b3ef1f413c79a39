"""Taking runs: the step loop, marks, device locks and fresh processes."""
