"""Mistakes that only a verified repair names. Each describes the edit without giving it away."""

from grader.algorithms.spec import MistakeSpec

REPAIR_MISTAKES = (
    MistakeSpec(
        "argument-not-passed-on",
        "An argument is not passed on",
        "Compare the call with the signature of the function that it calls. "
        "Which parameter falls back on its default, or receives another's value?",
    ),
    MistakeSpec(
        "stale-result",
        "A stored result is reused for other inputs",
        "A cache or a global variable outlives the call. "
        "Which inputs was it computed from, and what happens when one of them changes?",
    ),
    MistakeSpec(
        "missing-copy",
        "Two names refer to one table",
        "Assigning an array or passing it to a function makes no copy. "
        "Is the old version still there when you need it?",
    ),
    MistakeSpec(
        "missing-factor",
        "A factor is missing",
        "Compare your update with the handout's equation. What is each term weighted by?",
    ),
    MistakeSpec(
        "missing-term",
        "A term is missing",
        "Compare your update with the handout's equation, term by term.",
    ),
    MistakeSpec(
        "missing-operation",
        "An operation is missing",
        "Print the value and the shape of the expression. Is it what the next step needs?",
    ),
    MistakeSpec(
        "missing-statement",
        "A step is missing",
        "Trace two rounds by hand. What must be reset, carried over or returned?",
    ),
    MistakeSpec(
        "extra-operation",
        "An expression has one operation too many",
        "Find each part of the expression in the handout. Which one is not there?",
    ),
    MistakeSpec(
        "extra-statement",
        "A statement interferes with the result",
        "Trace two rounds by hand. What does the statement overwrite or skip?",
    ),
    MistakeSpec(
        "misplaced-statement",
        "A statement runs at the wrong time",
        "How often should it run, and before or after what? Check its indentation and its order.",
    ),
    MistakeSpec(
        "wrong-accumulation",
        "A running result is updated incorrectly",
        "Should each pass of the loop replace the previous value, or build on it?",
    ),
    MistakeSpec(
        "wrong-axis",
        "An array is reduced along the wrong axis",
        "Print the shapes before and after. Which axis holds the states, and which the actions?",
    ),
    MistakeSpec(
        "wrong-constant",
        "A constant is incorrect",
        "Where does each constant in the line come from? Does it suit every input?",
    ),
    MistakeSpec(
        "wrong-data-type",
        "An array has the wrong data type",
        "Print the array's dtype. What happens to a fraction that you store in it?",
    ),
    MistakeSpec(
        "wrong-function",
        "The wrong function is called",
        "Say in words what the line should compute, then look up what each call in it returns.",
    ),
    MistakeSpec(
        "wrong-grouping",
        "An expression is grouped incorrectly",
        "Check what your parentheses enclose, and compare that with the handout.",
    ),
    MistakeSpec(
        "wrong-loop-range",
        "A loop covers the wrong range",
        "Print the first and the last value of the loop variable.",
    ),
    MistakeSpec(
        "wrong-operator",
        "An operator or a condition is incorrect",
        "Evaluate the line by hand for small numbers, and compare it with the handout.",
    ),
    MistakeSpec(
        "wrong-order",
        "Indices, operands or arguments are in the wrong order",
        "Look up what each position stands for.",
    ),
    MistakeSpec(
        "wrong-variable",
        "The wrong variable is used",
        "Say what each name in the line holds at that moment, and where it was last assigned.",
    ),
)
