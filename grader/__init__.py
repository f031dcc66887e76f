"""Grades notebooks on dynamic programming."""

# Every kernel and every command imports this package, so it must load only the standard library.
from grader.apps.notebook_check import check

__all__ = ["check"]
