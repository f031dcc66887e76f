"""Time dpgrade, nbgrader and otter-grader on one lab, and count the mistakes that each detects.

Needs Linux with the sandbox. Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import classes
from measurement import compile_dpgrade, describe_machine, measure_command
from peer_graders import Nbclient, Nbgrader, Otter

PARTS = ("lab", "stripped", "mixed", "catches")
MIN_SPEEDUPS = {"lab": {"wall": 200, "cpu": 100}, "stripped": {"wall": 15}, "mixed": {"wall": 60}}
METHOD = """\
Seconds per notebook in a class of {size}, with feedback. CPU and memory cover all processes.
dpgrade grades the whole class on every core, with default settings, the sandbox and no cache.
The peers are timed on the first few notebooks, one at a time, as they run without Docker.
Their start-up is timed separately and amortized over the whole class."""


class Timing(NamedTuple):
    """One grader's seconds per notebook and peak memory."""

    grader: str
    notebook_count: int
    wall: float
    cpu: float
    peak_mb: float

    def __str__(self):
        return (
            f"  {self.grader:<13}{self.wall:8.3f} wall {self.cpu:8.3f} CPU "
            f"{self.peak_mb:6.0f} MB peak   timed on {self.notebook_count}"
        )


class PeerBenchmark:
    """Each `measure_PART` method prints its results, and returns whether it meets its targets."""

    def __init__(self, options, scratch_directory):
        self._options, self._scratch_directory = options, scratch_directory
        self._graders = [Nbgrader(options.work), Otter(options.work)]
        self._nbclient = Nbclient(options.work)

    def install_peers(self):
        """Install the peers if necessary, and return their names and versions."""
        peers = (*self._graders, self._nbclient)
        return ", ".join(f"{peer.name} {peer.install_package()}" for peer in peers)

    def measure_lab(self):
        """Time correct answers in the whole lab."""
        print("\nThe lab as students submit it, correct answers")
        cohort = self._correct_cohort
        timing = self._time_peer(self._nbclient, cohort.take_first(1), self._make_directory())
        print(timing, "(execution only)")
        return _compare_timings("lab", self._time_dpgrade(cohort), self._peer_lab_timings)

    def measure_stripped(self):
        """Time correct answers without the lab's plots and rollouts."""
        print("\nNotebooks stripped to the four functions, correct answers")
        cohort = self._build_cohort(self._options.size, correct_only=True, stripped=True)
        peer_timings = self._time_graders(cohort.take_first(self._options.peer_stripped))
        return _compare_timings("stripped", self._time_dpgrade(cohort), peer_timings)

    def measure_mixed(self):
        """Time a class that includes mistakes and infinite loops."""
        print("\nCorrect and incorrect answers, against the peers' time on correct answers")
        timing = self._time_dpgrade(self._build_cohort(self._options.size))
        return _compare_timings("mixed", timing, self._peer_lab_timings)

    def measure_catches(self):
        """Count each grader's incorrect verdicts. Nothing is timed, so peers run concurrently."""
        cohort = self._build_cohort(None, stripped=True).take_first(self._options.size)
        print(
            f"\nVerdicts on {len(cohort.students)} stripped notebooks with model-labelled mistakes"
            "\nThe peers' tests are in benchmarks/peer_graders.py. More MDPs would detect more."
        )
        with ThreadPoolExecutor() as pool:
            results = pool.map(partial(self._grade_with_peer, cohort), self._graders)
            for peer, verdicts in zip(self._graders, results, strict=True):
                _print_verdicts(peer.name, cohort, verdicts)
        output_directory = self._make_directory()
        classes.grade_cohort(cohort, output_directory)
        verdicts = classes.read_verdicts(output_directory)
        _print_verdicts("dpgrade", cohort, verdicts)
        return cohort.find_incorrect_verdicts(verdicts) == ([], [])

    @cached_property
    def _correct_cohort(self):
        return self._build_cohort(self._options.size, correct_only=True)

    @cached_property
    def _peer_lab_timings(self):
        return self._time_graders(self._correct_cohort.take_first(self._options.peer_labs))

    def _make_directory(self):
        return Path(mkdtemp(dir=self._scratch_directory))

    def _build_cohort(self, size, **options):
        directory = self._make_directory()
        return classes.build_cohort(self._options.shared, "inf581", directory, size, **options)

    def _time_dpgrade(self, cohort):
        output_directory, size = self._make_directory(), len(cohort.students)
        usage = classes.grade_cohort(cohort, output_directory)
        classes.validate_verdicts("dpgrade", cohort, classes.read_verdicts(output_directory))
        return Timing("dpgrade", size, usage.wall / size, usage.cpu / size, usage.peak_mb)

    def _time_graders(self, cohort):
        timings = []
        for peer in self._graders:
            directory = self._make_directory()
            timings.append(self._time_peer(peer, cohort, directory))
            classes.validate_verdicts(peer.name, cohort, peer.read_verdicts(directory))
        return timings

    def _time_peer(self, peer, cohort, directory):
        peer.prepare_course(cohort, directory)
        total, startup = (
            measure_command(*peer.command, cwd=directory, env=peer.variables) for _ in range(2)
        )
        timed_count, size = len(cohort.students), self._options.size
        wall = (total.wall - startup.wall) / timed_count + startup.wall / size
        cpu = (total.cpu - startup.cpu) / timed_count + startup.cpu / size
        return Timing(peer.name, timed_count, wall, cpu, total.peak_mb)

    def _grade_with_peer(self, cohort, peer):
        directory = self._make_directory()
        peer.prepare_course(cohort, directory)
        subprocess.run(
            peer.command, cwd=directory, env=peer.variables, check=True, capture_output=True
        )
        return peer.read_verdicts(directory)


def _compare_timings(part, dpgrade_timing, peer_timings):
    print(*peer_timings, dpgrade_timing, sep="\n")
    fastest, is_met = min(peer_timings, key=lambda timing: timing.wall), True
    for clock, label in (("wall", "wall"), ("cpu", "CPU")):
        ratio = getattr(fastest, clock) / getattr(dpgrade_timing, clock)
        target = MIN_SPEEDUPS[part].get(clock, 0)
        verdict = f" (target {target}: {'met' if ratio >= target else 'MISSED'})" if target else ""
        print(f"  {ratio:.1f} times as fast as {fastest.grader} in {label} time{verdict}")
        is_met &= ratio >= target
    return is_met


def _print_verdicts(grader_name, cohort, verdicts):
    false_passes, false_failures = cohort.find_incorrect_verdicts(verdicts)
    mistake_count = sum(map(len, cohort.incorrect_exercises.values()))
    correct = [student for student, names in cohort.incorrect_exercises.items() if not names]
    failed = sorted({student for student, _ in false_failures if student in correct})
    cascading = [f"{name} in {s}" for s, name in false_failures if s not in correct]
    print(
        f"  {grader_name}: detects {mistake_count - len(false_passes)} of {mistake_count} "
        f"mistakes, fails {len(failed)} of {len(correct)} correct notebooks, and fails "
        f"{len(cascading)} correct functions in notebooks with a mistake elsewhere"
    )
    missed = [student for student, _ in false_passes]
    for label, names in (("missed", missed), ("failed", failed), ("cascading", cascading)):
        if names:
            print(f"      {label}: {', '.join(names)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", help=classes.SHARED_HELP)
    parser.add_argument(
        "work",
        type=lambda text: Path(text).resolve(),
        help="the directory in which the peers are installed from PyPI, once",
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", type=int, default=200, help="the number of students")
    parser.add_argument(
        "--peer-labs", type=int, default=2, help="whole labs that each peer is timed on"
    )
    parser.add_argument(
        "--peer-stripped", type=int, default=6, help="stripped notebooks that each peer is timed on"
    )
    options = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    options.work.mkdir(parents=True, exist_ok=True)
    compile_dpgrade()
    with TemporaryDirectory(dir=options.work) as directory:
        benchmark = PeerBenchmark(options, directory)
        versions = benchmark.install_peers()
        print(versions, describe_machine(), METHOD.format(size=options.size), sep="\n")
        targets_met = [getattr(benchmark, f"measure_{part}")() for part in options.parts]
    print("\nEvery target is met." if all(targets_met) else "\nA target is missed.")
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
