import html
import re
import sys
from types import ModuleType

from hypothesis import given, settings
from hypothesis import strategies as st

from grader.reports import markup
from grader.reports.blocks import Heading, Paragraph, Section
from grader.reports.markup import highlight_lines, render_template

CODE_TOKENS = ['"""', "'''", '"', "\n", "\\", "#", " ", "<b>", "def f", "f'{", "é", "\t"]


def render_blocks(*blocks):
    return render_template("fragment.html", total="", notices=[], sections=[Section("", blocks)])


def test_render_template_shadowed_templates_module_uses_own_templates(monkeypatch, tmp_path):
    (tmp_path / "templates.py").write_text("raise AssertionError('imported the course module')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "templates", raising=False)
    markup._get_environment.cache_clear()
    assert "<h3>on sys.path</h3>" in render_blocks(Heading("on sys.path"))

    monkeypatch.setitem(sys.modules, "templates", ModuleType("templates"))
    markup._get_environment.cache_clear()
    assert "<h3>already imported</h3>" in render_blocks(Heading("already imported"))


def test_render_template_equal_blocks_of_different_types_are_cached_separately():
    assert "<h3>same</h3><p>same</p>" in render_blocks(Heading("same"), Paragraph("same"))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(CODE_TOKENS)))
def test_highlight_lines_any_code_preserves_text(tokens):
    code = "".join(tokens)
    lines = [html.unescape(re.sub("<[^>]*>", "", line)) for line in highlight_lines(code)]
    assert lines == code.rstrip("\n").split("\n")


def test_highlight_lines_keyword_in_docstring_is_styled_as_string():
    assert highlight_lines('"""\nfor\n"""\nfor')[1::2] == [
        '<span class="sd">for</span>',
        '<span class="k">for</span>',
    ]
