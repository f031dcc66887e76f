"""Mistakes that `grader.grading` detects from the form of an answer, without a simulation."""

from grader.algorithms.spec import MistakeSpec

SYMPTOM_MISTAKES = (
    MistakeSpec(
        "value-for-action",
        "Values are returned instead of actions",
        "A policy says what to do, not how good that is. Think of the difference between max and "
        "argmax, and check which variable you return.",
    ),
    MistakeSpec(
        "policy-not-greedy",
        "The values are correct, but the policy doesn't follow from them",
        "Look at how and when the policy that you return is computed. "
        "Is it derived from the final values?",
    ),
    MistakeSpec(
        "argument-ignored",
        "An argument is never used",
        "The function may seem to work because it reads a notebook variable with a similar name. "
        "Compare the names in its body with those in its signature.",
    ),
    MistakeSpec(
        "handout-overwritten",
        "The handout's arrays are overwritten",
        "Neither a new name nor a slice makes a copy. Look at each `*=`, `+=` and assignment to an "
        "index: whose array does it write to?",
    ),
    MistakeSpec(
        "all-zeros",
        "Every value stays at zero",
        "No reward reaches the array that you return. "
        "Is the reward in your update, and is the update stored?",
    ),
    MistakeSpec(
        "swapped-results",
        "The results are in the wrong order",
        "Compare your return line with the handout.",
    ),
    MistakeSpec(
        "not-a-distribution",
        "The policy's rows are not probabilities",
        "Each row must add up to 1. What does a row hold before you write the best action into it?",
    ),
    MistakeSpec(
        "unavailable-action",
        "The policy takes an unavailable action",
        "States have different actions. Does your maximum range over this state's actions only, "
        "and do you return the action itself, not its position in a list?",
    ),
    MistakeSpec(
        "wrong-stability-flag",
        "The flag that says whether the policy changed is incorrect",
        "A change in any one state counts. Check the flag's sense, that no later state resets it, "
        "and that you compare with the old actions before you overwrite them.",
    ),
    MistakeSpec(
        "wrong-shape",
        "The result has the wrong shape",
        "Print the type and shape of what you return, "
        "and compare them with what the handout asks for.",
    ),
    MistakeSpec(
        "nothing-returned",
        "Nothing is returned",
        "Check that every path through the function ends in a return, and that the returned "
        "expression is not None, as the result of a library call that failed may be.",
    ),
    MistakeSpec(
        "typed-in-answer",
        "The answer is hard-coded",
        "Your function must compute its result from its inputs, "
        "so that it works for any gamma and any MDP.",
    ),
    MistakeSpec(
        "left-blank",
        "Not written yet",
        "Start from the handout's equation or algorithm for this exercise.",
    ),
    MistakeSpec(
        "never-finishes",
        "It doesn't finish",
        "Print what your stopping rule tests in the first rounds. Is it updated and reset in each, "
        "and can it be met? Beware of rounding too: two ways to add up the same numbers can differ "
        "in the last digit.",
    ),
    MistakeSpec(
        "changed-signature",
        "The function's parameters are not the handout's",
        "Keep every parameter of the handout's `def` line, and give any that you add a default.",
    ),
    MistakeSpec(
        "missing-import",
        "An import is missing",
        "Your kernel may remember an import that the notebook no longer runs. "
        "Restart it, and run all cells.",
    ),
    MistakeSpec(
        "syntax-error",
        "The code is not valid Python",
        "Run the cell, and read the message from its last line up.",
    ),
    MistakeSpec(
        "not-defined",
        "The function is missing",
        "Keep the name that the handout gives, and define it outside any other function.",
    ),
)
