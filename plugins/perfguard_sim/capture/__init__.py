"""Writing a recording in the vendor's formats."""
