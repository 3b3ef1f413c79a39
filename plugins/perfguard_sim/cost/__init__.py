"""What a kernel costs: from its type, shapes and data types to work, time and counters."""
