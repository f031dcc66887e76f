"""The implementation of `dpgrade init`, which drafts an assignment from a solution."""
