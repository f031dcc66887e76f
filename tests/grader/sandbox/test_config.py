from grader.sandbox.config import select_preloadable_modules


def test_select_preloadable_modules_returns_only_allowlisted_prefixes():
    imports = ["scipy.sparse.linalg.spsolve", "scipy.conftest", "antigravity", "pandasql"]
    assert select_preloadable_modules(imports) == ["scipy", "scipy.sparse", "scipy.sparse.linalg"]
