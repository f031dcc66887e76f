"""Grades the exercises whose cases are the instructor's own pytest tests.

Three processes take part. The test process (`pytest_process`, `proxies`) runs pytest and no student
code. The kernel runs student code and no test. The host (`relay`, `grading`) passes plain data
between them, enforces the limits and decides the score.
"""
