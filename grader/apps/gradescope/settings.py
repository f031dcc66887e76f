"""The settings that the builder writes to the autograder zip and the runner reads."""

from pydantic import Field

from grader.apps.gradescope import Visibility
from grader.assignment.schema import Assignment, Limits
from grader.results import Record

SETTINGS_FILE = "settings.json"
ASSIGNMENT_DIRECTORY = "assignment"
_OVERHEAD_MB = 320  # the runner, the kernel server, an idle kernel and Gradescope's harness
# Fractions of the timeout. A container may get half a core, and the exercises need time too.
_WHOLE_RUN_FRACTION = 0.25
_SUBMISSION_FRACTION = 0.4
_KERNEL_FRACTION = 0.9  # wall time; the remainder is for start-up and for writing the results


class Settings(Record):
    """The options of `dpgrade gradescope` that apply at grading time."""

    seed: int
    visibility: Visibility
    memory_mb: int = Field(gt=_OVERHEAD_MB)  # the container's memory
    minutes: int  # the container's timeout

    @property
    def kernel_timeout_seconds(self) -> float:
        """The wall time after which no student code may run, regardless of its CPU time."""
        return 60 * self.minutes * _KERNEL_FRACTION

    def cap_limits(self, assignment: Assignment) -> Limits:
        """Return the limits of `assignment`, lowered so that they trigger before Gradescope's.

        Exceeding one of Gradescope's limits costs every point and all feedback. `assignment`
        must come from a suite, where the limits are already scaled to the environment's size.
        """
        maxima = {
            "memory_mb": self.memory_mb - _OVERHEAD_MB,
            "submission_seconds": 60 * self.minutes * _SUBMISSION_FRACTION,
            "notebook_seconds": 60 * self.minutes * _WHOLE_RUN_FRACTION,
        }
        limits = assignment.limits
        return limits.model_copy(
            update={name: min(getattr(limits, name), maximum) for name, maximum in maxima.items()}
        )
