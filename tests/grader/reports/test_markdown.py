import re
import subprocess
import sys

import pytest

from grader.reports.markdown import render_markdown


@pytest.mark.parametrize(
    ("markdown", "is_display"),
    [
        (r"so $a*b*c_{\{s\}} \iff \ldots$.", False),
        (r"so $ \gamma $.", False),
        (r"so \(\max_a Q(s, a)\).", False),
        (r"$$\mbox{V} = \sum_{s'} p \tag{1}$$", True),
        (r"\[ \frac{1}{1 - \gamma} \]", True),
        ("Then\n$$\nV\n=\nr\n+ V\n$$\nholds.", True),
        ("> $$\n> r\n> - V\n> $$", True),
        ("\\begin{align*}\na &= b \\\\\n- c &= d\n\\end{align*}", True),
        (r"\begin{eqnarray} a &=& b \end{eqnarray}", True),
        (r"$$\begin{split} V &= \begin{cases} 0 & \text{if $s$} \end{cases} \end{split}$$", True),
    ],
)
def test_render_markdown_formula_becomes_one_math_element(markdown, is_display):
    html = render_markdown(markdown)
    assert html.count("<math ") == 1
    assert ('display="block"' in html) == is_display
    assert not re.search("<(code|em|li|h4)>|<mo>&gt;", html)


@pytest.mark.parametrize(
    "markdown",
    [
        "Bet $5 or $10.",
        r"\$a\$",
        "`$a$`",
        "```\n$$\na\n$$\n```",
        r"$\unknown{a}$",
        r"$\href{javascript:alert(1)}{a}$",
        r"$\def\a#1{\a{#1#1}}\a x$",
        r"$\newcommand{\a}[1]{\a{#1#1}}\a x$",
        pytest.param("$" + "{" * 900 + "}" * 900 + "$", id="deep"),
        pytest.param("$" + "{" * 19_000 + "$", id="long"),
    ],
)
def test_render_markdown_no_convertible_formula_keeps_source(markdown):
    html = render_markdown(markdown)
    assert "<math" not in html
    assert "$" in html


def test_render_markdown_untrusted_input_omits_html_images_and_script_links():
    html = render_markdown(
        '# far <b>x</b> ![p](http://localhost:9/p.png) [q](javascript:alert(1)) $\\text{"><img>}$'
    )
    assert set(re.findall(r"<(\w+)", html)) == {"h4", "math", "mtext"}
    assert "[image: p]" in html
    assert "localhost" not in html


@pytest.mark.parametrize(
    "markdown", ["a" * 20_001, "|a" * 99 + "\n" + "|-" * 99 + "\na" * 999], ids=["text", "table"]
)
def test_render_markdown_oversized_input_returns_none(markdown):
    assert render_markdown(markdown) is None


def test_pages_import_does_not_load_parsers():
    code = "import sys, grader.reports.pages; print({'markdown_it', 'math_core'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
