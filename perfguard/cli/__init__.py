"""The ``perfguard`` command."""
