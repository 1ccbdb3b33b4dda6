"""Running tasks, judging answers and comparing runs."""
