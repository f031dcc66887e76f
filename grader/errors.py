"""Exceptions whose messages are shown to users, without a traceback."""


class InputError(Exception):
    """A file, option or setting from the user is invalid. The message names the cause and fix."""


class UngradableSubmissionError(Exception):
    """A submission cannot be graded fairly. The message becomes the `cause` of its result."""
