"""Finds definitions, imports and file names by text search, which tolerates syntax errors."""

import re
from collections.abc import Collection

from grader.adapters.interface import get_global_name
from grader.errors import UngradableSubmissionError
from grader.submissions.reading import read_cells
from grader.submissions.submission import File, SubmissionFiles

_NOTEBOOK_IMPORTER = re.compile(r"\b(?:import_ipynb|importnb|nbimporter|ipynb\.fs)\b")
_PARENT_DIRECTORY = re.compile(
    r"""(?<=["'/\\ ])\.\.(?![.\w])|\.parents?\b|\bpardir\b|\bdirname\("""
)


def read_code(file: File) -> str | None:
    """Return the code of the notebook or script `file`, or None if it is unreadable."""
    try:
        content = file.read()
        if file.is_script and not content.strip():
            return ""
        return "\n".join(
            cell.source
            for cell in read_cells(SubmissionFiles(file.name, content))
            if cell.kind == "code"
        )
    except UngradableSubmissionError:
        return None


def has_any_definition(code: str, functions: Collection[str]) -> bool:
    """Return whether `code` defines or assigns any name in `functions`, or a method's class."""
    functions = {get_global_name(name) for name in functions}
    defined = re.findall(r"(?:def|class)[ \t]+(\w+)|^(\w+)[ \t]*=", code, re.MULTILINE)
    return any(
        by_def in functions or by_assignment in functions for by_def, by_assignment in defined
    )


def is_candidate_submission(file: File, functions: Collection[str]) -> bool:
    """Return whether `file` is a notebook, or a script that may define one of `functions`."""
    if not file.is_script:
        return file.is_notebook
    code = read_code(file)
    return code is None or has_any_definition(code, functions)


def find_imported_names(code: str) -> set[str]:
    """Return the words on the lines of `code` that import, run or load other code."""
    lines = (
        line
        for line in code.split("\n")
        if re.search(r"import|%run|%load|run_line_magic|exec\(", line)
    )
    return {word for line in lines for word in re.findall(r"\w+", line.partition("#")[0])}


def find_imported_packages(code: str) -> set[str]:
    """Return the first component of the module that each absolute import in `code` starts with."""
    return set(re.findall(r"^[ \t]*(?:from|import)[ \t]+(\w+)", code, re.MULTILINE))


def find_run_notebooks(code: str) -> set[str]:
    """Return the names of the notebooks that `code` may load with `%run` or a notebook importer."""
    names = set(
        re.findall(r"""%run (?:-\w )?["']?(?:[^\n]{0,200}/)?([^\n/"']{1,200}\.ipynb)""", code)
    )
    names |= {name.replace("\\ ", " ") for name in names}
    if _NOTEBOOK_IMPORTER.search(code):
        names |= {
            f"{word.replace('_', separator)}.ipynb"
            for word in find_imported_names(code)
            for separator in "_ -"
        }
        names |= {word for word in find_quoted_words(code) if word.endswith(".ipynb")}
    return names


def find_quoted_words(code: str) -> set[str]:
    """Return the path components in the short string literals and `%cd` arguments of `code`."""
    strings = re.findall(r"""(?<=["'])[^"'\n]{1,200}(?=["'])""", code)
    strings += [path.strip() for path in re.findall(r"^[ \t]*%?cd (.{1,200})", code, re.MULTILINE)]
    return {word for string in strings for word in re.split(r"[/\\]", string)}


def count_parent_levels(code: str) -> int:
    """Return the largest number of steps to a parent directory on one line of `code`."""
    return max(len(_PARENT_DIRECTORY.findall(line)) for line in code.split("\n"))
