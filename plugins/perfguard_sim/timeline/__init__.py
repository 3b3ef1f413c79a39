"""The simulated machine: its clocks, its memory and what is recorded of them. Nothing here imports torch."""
