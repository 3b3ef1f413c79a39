"""Showing results: terminal text, plots and report files."""
