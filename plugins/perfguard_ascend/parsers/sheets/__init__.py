"""Typed columns from CSV and JSON files, however they were saved. Nothing here knows a particular table."""
