"""The Gradescope autograder. The CLI imports this file for --help, so it must stay lightweight."""

from enum import StrEnum


class Visibility(StrEnum):
    """When students see their results. The values are Gradescope's."""

    VISIBLE = "visible"
    AFTER_DUE_DATE = "after_due_date"
    AFTER_PUBLISHED = "after_published"
    HIDDEN = "hidden"
