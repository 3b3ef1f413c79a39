"""Reading what the Ascend profilers write."""
