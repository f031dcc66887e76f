"""Mistakes that several algorithm families share, and those that grading detects itself."""
