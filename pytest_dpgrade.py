"""The pytest entry point. It is outside `grader`, which a course's own module may shadow."""

import pytest

from dpgrade_bootstrap import use_own_packages


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "dpgrade_notebooks",
        "Notebooks to test with dpgrade: paths or glob patterns",
        type="linelist",
    )
    parser.addini(
        "dpgrade_assignment",
        "A built-in name or a file. Default: the assignment.toml near each notebook",
    )


def pytest_configure(config: pytest.Config) -> None:
    if patterns := config.getini("dpgrade_notebooks"):
        with use_own_packages():
            from grader.apps.pytest_plugin import CoursePlugin

        plugin = CoursePlugin(config, patterns, config.getini("dpgrade_assignment"))
        config.pluginmanager.register(plugin, "dpgrade-course")
