"""Reading a file of jobs: JSON Lines, a JSON array, or a table saved as CSV."""

from inturn.jobfile.reading import MAX_ROW, is_table, read_jobs

__all__ = ["MAX_ROW", "is_table", "read_jobs"]
