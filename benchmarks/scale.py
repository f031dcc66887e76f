"""Time dpgrade on reruns, large classes, many jobs, other assignments and other commands.

Needs Linux with the sandbox. Exits with 1 if a target is missed.
"""

import argparse
import csv
import json
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import classes
from measurement import Sample, compile_dpgrade, describe_machine, measure_dpgrade

PARTS = ("rerun", "growth", "jobs", "containment", "audit", "export", "udacity", "taxi")
TAXI_PATH = Path(__file__).resolve().parents[1] / "docs/examples/taxi.toml"
MAX_RERUN_FRACTION, MAX_GROWTH_RATIO, MAX_PARENT_MB = 0.05, 11, 500
_INTERVAL_COUNT = 5


class ScaleBenchmark:
    """Each `measure_PART` method prints its results, and returns False if it misses a target."""

    def __init__(self, options, scratch_directory):
        self._options, self._scratch_directory = options, scratch_directory

    def measure_rerun(self):
        """Grade a class, change one notebook, and grade again."""
        cohort, output_directory = self._build_cohort(1000), self._make_directory()
        first = _grade_and_print("first run", cohort, output_directory)
        path = cohort.get_notebook_path(cohort.students[0])
        path.write_bytes(path.read_bytes().replace(b"delta < epsilon", b"epsilon > delta"))
        second = _grade_and_print("one changed", cohort, output_directory, rerun=True)
        fraction = second.wall / first.wall
        return _report_target(
            f"the rerun takes {fraction:.1%} of the wall time",
            fraction < MAX_RERUN_FRACTION,
            f"under {MAX_RERUN_FRACTION:.0%}",
        )

    def measure_growth(self):
        """Compare a class with one that is ten times as large."""
        small, large = (
            _grade_and_print("inf581", self._build_cohort(size), self._make_directory())
            for size in (500, 5000)
        )
        ratio, parent_mb = large.wall / small.wall, large.parent_peak_mb
        meets_time = _report_target(
            f"{ratio:.1f} times the wall time and {large.cpu / small.cpu:.1f} times the CPU time",
            ratio <= MAX_GROWTH_RATIO,
            f"at most {MAX_GROWTH_RATIO}",
        )
        meets_memory = _report_target(
            f"the parent peaks at {parent_mb:.0f} MB",
            parent_mb < MAX_PARENT_MB,
            f"under {MAX_PARENT_MB}",
        )
        return meets_time and meets_memory

    def measure_jobs(self):
        """Compare the resource use and the scores with 1 job and with 16."""
        cohort, scores = self._build_cohort(1000), []
        for job_count in (1, 16):
            output_directory, options = self._make_directory(), ("--jobs", job_count, "--seed", 1)
            usage = _grade_and_print(f"--jobs {job_count}", cohort, output_directory, *options)
            _print_interval_medians(usage.samples)
            scores.append(classes.read_scores(output_directory))
        count = sum(scores[0][student] != scores[1][student] for student in cohort.students)
        return _report_target(f"{count} students' scores differ", count == 0, "none")

    def measure_containment(self):
        """Measure the overhead of the sandbox."""
        cohort = self._build_cohort(200, correct_only=True)
        on = _grade_and_print("sandboxed", cohort, self._make_directory())
        off = _grade_and_print("unsandboxed", cohort, self._make_directory(), "--no-containment")
        print(
            f"  the sandbox adds {on.wall / off.wall - 1:.1%} wall time "
            f"and {on.cpu / off.cpu - 1:.1%} CPU time"
        )

    def measure_audit(self):
        """Time `dpgrade audit` on each built-in assignment and on Taxi."""
        for assignment in ("inf581", "udacity", "russell-norvig", self._options.taxi):
            print(f"  {Path(assignment).stem}: {measure_dpgrade('audit', assignment)}")

    def measure_export(self):
        """Time `dpgrade export`. It reads only results.json, so repeat a small class's rows."""
        directory = self._make_directory()
        classes.grade_cohort(self._build_cohort(20), directory)
        results = json.loads((directory / "results.json").read_bytes())
        rows = results["submissions"]
        gradebook, upload = directory / "gradebook.csv", directory / "upload.csv"
        header = [["Student", "ID", "Section", "Lab (1)"], ["    Points Possible", "", "", 10]]
        for size in map(self._scale_size, (20, 5000)):
            results["submissions"] = [
                rows[n % len(rows)]
                | {"student": f"s_{n}", "name": f"s {n}", "ids": {"canvas_id": str(n)}}
                for n in range(1, size + 1)
            ]
            (directory / "results.json").write_text(json.dumps(results), encoding="utf-8")
            with gradebook.open("w", newline="", encoding="utf-8") as file:
                students = [[f"s {n}", n, "A", ""] for n in range(1, size + 1)]
                csv.writer(file).writerows(header + students)
            usage = measure_dpgrade("export", directory, "--gradebook", gradebook, "--out", upload)
            print(f"  {len(upload.read_bytes().splitlines()) - len(header):,} grades: {usage}")

    def measure_udacity(self):
        """Grade two classes on the udacity assignment."""
        for size in (20, 200):
            _grade_and_print("udacity", self._build_cohort(size, "udacity"), self._make_directory())

    def measure_taxi(self):
        """Grade two classes of copies of the Taxi solution."""
        assignment = self._options.taxi
        for size in map(self._scale_size, (5, 50)):
            cohort = classes.build_solution_copies(
                assignment.with_suffix(".py"), assignment, self._make_directory() / "class", size
            )
            _grade_and_print("taxi", cohort, self._make_directory())

    def _scale_size(self, size):
        return max(1, round(size * self._options.scale))

    def _make_directory(self):
        return Path(mkdtemp(dir=self._scratch_directory))

    def _build_cohort(self, size, assignment="inf581", **options):
        directory, size = self._make_directory(), self._scale_size(size)
        return classes.build_cohort(self._options.shared, assignment, directory, size, **options)


def _grade_and_print(label, cohort, output_directory, *options, rerun=False):
    usage = classes.grade_cohort(cohort, output_directory, *options, rerun=rerun)
    classes.validate_verdicts("dpgrade", cohort, classes.read_verdicts(output_directory))
    size = len(cohort.students)
    print(
        f"  {label}, {size:,} notebooks: {usage}; "
        f"each {usage.wall / size:.3f} s wall, {usage.cpu / size:.3f} s CPU"
    )
    return usage


def _report_target(result, is_met, target):
    print(f"  {result} (target {target}: {'met' if is_met else 'MISSED'})")
    return is_met


def _print_interval_medians(samples):
    """Print the medians of `samples` over equal intervals, so that a leak shows as an increase."""
    print("   ", *(f"{name.replace('_', ' '):>18}" for name in Sample._fields))
    for index in range(_INTERVAL_COUNT):
        start, stop = (bound * len(samples) // _INTERVAL_COUNT for bound in (index, index + 1))
        if interval := samples[start:stop]:
            print("   ", *(f"{median(column):18.0f}" for column in zip(*interval, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", help=classes.SHARED_HELP)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every class")
    parser.add_argument(
        "--taxi",
        type=Path,
        default=TAXI_PATH,
        help="an assignment file, with its solution beside it as a .py file",
    )
    options = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    compile_dpgrade()
    print(describe_machine())
    has_missed = False
    for part in options.parts:
        print(f"\n{part}")
        with TemporaryDirectory() as directory:
            has_missed |= getattr(ScaleBenchmark(options, directory), f"measure_{part}")() is False
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
