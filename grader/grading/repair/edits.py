"""Edits of one top-level statement, and the parsed form from which operators derive them."""

import ast
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from grader.submissions.statements import Statement

_ATOMS = (ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.Tuple)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Attribute)


class Replacement(NamedTuple):
    """New text for a range of a statement's code. Offsets count UTF-8 bytes, as `ast` does."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Edit:
    """One small change to `statement`."""

    statement: Statement
    replacements: tuple[Replacement, ...]  # they do not overlap
    lines: tuple[int, ...]  # the faulty lines, from 1 within `statement`
    description: str  # for staff
    mistake: str  # the id of the mistake that the code has if this edit repairs it
    # From 0 to 6. Edits that remove a common cause are low, those that can compensate for one high.
    rank: int
    callee: str = ""  # of the edited call, if the edit passes an argument on
    blamed_statement: Statement | None = None  # holds `lines`, if `statement` does not

    def build_code(self) -> str:
        """Return the code of `statement` after the edit."""
        code = self.statement.code.encode()
        for start, end, text in sorted(self.replacements, reverse=True):
            code = code[:start] + text.encode() + code[end:]
        return code.decode()


@lru_cache(maxsize=1024)  # many operators format the same nodes
def format_node(node: ast.AST) -> str:
    """Return the source of `node`, which must not be modified afterwards."""
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)


def format_operand(node: ast.expr) -> str:
    """Return the source of `node`, in parentheses unless it binds tighter than any operator."""
    return format_node(node) if isinstance(node, _ATOMS) else f"({format_node(node)})"


def list_factors(node: ast.expr) -> list[ast.expr]:
    """Return the factors of the product `node`, or `[node]` if it is no product."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return [*list_factors(node.left), *list_factors(node.right)]
    return [node]


class ParsedStatement:
    """The syntax tree of `statement`, and the builders of its edits."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(statement.code)
        self._lines = statement.code.encode().splitlines(keepends=True)
        self._line_offsets = [0, *accumulate(map(len, self._lines))]
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def iter_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes that contain `node`, the innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def list_loops(self, node: ast.AST) -> list[ast.For | ast.While]:
        """Return the loops that contain `node`, the innermost first."""
        return [each for each in self.iter_ancestors(node) if isinstance(each, ast.For | ast.While)]

    def get_block(self, node: ast.stmt) -> list[ast.stmt]:
        """Return the statement list that contains `node`."""
        fields = ast.iter_fields(self.parents[node])
        return next(block for _, block in fields if isinstance(block, list) and node in block)

    def starts_line(self, node: ast.stmt) -> bool:
        """Return whether only indentation precedes `node` on its line."""
        return not self._lines[node.lineno - 1][: node.col_offset].strip()

    def replace_node(self, node: ast.expr | ast.stmt, text: str, mistake: str, rank: int) -> Edit:
        """Return the edit that replaces `node` with `text`. See `Edit` for `mistake` and `rank`."""
        parent = self.parents[node]
        is_operand = isinstance(parent, _OPERATIONS) or (
            isinstance(parent, ast.Subscript) and parent.value is node
        )
        needs_parentheses = is_operand and (" " in text or text.startswith("-"))
        replacement = self.build_replacement(node, f"({text})" if needs_parentheses else text)
        old_text = self.statement.code.encode()[replacement.start : replacement.end].decode()
        description = f"replace `{' '.join(old_text.split())}` with `{text}`"
        return Edit(self.statement, (replacement,), (node.lineno,), description, mistake, rank)

    def insert_statement(
        self, text: str, anchor: ast.stmt, faulty: ast.stmt, mistake: str, *, after: bool = False
    ) -> Edit:
        """Return the edit that inserts `text` before or `after` `anchor`, and blames `faulty`."""
        insertion = self.build_insertion(text, anchor, after=after)
        return Edit(self.statement, (insertion,), (faulty.lineno,), f"insert `{text}`", mistake, 3)

    def build_replacement(self, node: ast.expr | ast.stmt, text: str) -> Replacement:
        """Return the replacement of `node` with `text`."""
        assert node.end_lineno and node.end_col_offset is not None
        start = self._line_offsets[node.lineno - 1] + node.col_offset
        end = self._line_offsets[node.end_lineno - 1] + node.end_col_offset
        return Replacement(start, end, text)

    def build_insertion(self, text: str, anchor: ast.stmt, *, after: bool) -> Replacement:
        """Return the insertion of the lines `text` before or `after` `anchor`, at its depth."""
        assert anchor.end_lineno
        line = self._lines[anchor.lineno - 1].decode()
        text = textwrap.indent(text, line[: len(line) - len(line.lstrip())]) + "\n"
        offset = self._line_offsets[anchor.end_lineno if after else anchor.lineno - 1]
        is_at_end = after and anchor.end_lineno == len(self._lines)
        return Replacement(offset, offset, f"\n{text}" if is_at_end else text)

    def build_deletion(self, node: ast.stmt) -> Replacement:
        """Return the removal of `node`, which leaves `pass` where the syntax needs a statement."""
        assert node.end_lineno
        block = self.get_block(node)
        shares_line = any(each is not node and each.lineno == node.end_lineno for each in block)
        if len(block) == 1 or shares_line or not self.starts_line(node):
            return self.build_replacement(node, "pass")
        offsets = self._line_offsets
        return Replacement(offsets[node.lineno - 1], offsets[node.end_lineno], "")
