"""The sizes past which input is refused. Each is far above what the profilers write."""

MIB = 2**20

FILE_BYTES = 64 * 2**30
LINE_BYTES = 4 * MIB
"""One row of a table, or one event of a trace."""
DOCUMENT_BYTES = 1024 * MIB
"""A JSON file that must be held whole. Traces are streamed."""
COLUMNS = 20_000
TITLE_LINES = 50
"""Lines that may stand above a table's header."""
FOLDER_DEPTH = 32
FOLDER_ENTRIES = 200_000
