"""Grades a class into a results directory, and keeps the marks that staff enter."""
