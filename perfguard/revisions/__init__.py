"""Measuring two versions of a project against each other, each in a git worktree of its own."""
