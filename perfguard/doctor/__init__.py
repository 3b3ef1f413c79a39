"""What this machine can collect, and the proof of it."""
