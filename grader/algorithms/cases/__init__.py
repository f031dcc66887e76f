"""Case generation. It reads the `CaseOptions` of a spec, never the name of an algorithm."""
