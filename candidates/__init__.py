"""The solver: from a source file to proved, rescheduled candidates."""
