"""The tables beside the task table, and their metrics."""
