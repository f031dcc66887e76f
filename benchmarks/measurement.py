"""Measures a command with every process that it starts. Linux only."""

import compileall
import ctypes
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

_SET_CHILD_SUBREAPER = 36
_SAMPLE_INTERVAL_SECONDS = 0.25
_ORPHAN_TIMEOUT_SECONDS = 30


class Sample(NamedTuple):
    """Resource use at one time. "Others" are the workers and their kernels.

    Memory is the proportional set size, which counts pages shared by forked processes once.
    """

    seconds: float
    processes: int
    parent_mb: float
    others_mb: float
    parent_descriptors: int
    others_descriptors: int


@dataclass(frozen=True)
class ResourceUsage:
    """The wall seconds, CPU seconds and memory of one command."""

    wall: float
    cpu: float
    parent_peak_mb: float  # the first process's resident set
    samples: list[Sample]

    @property
    def peak_mb(self):
        return max((sample.parent_mb + sample.others_mb for sample in self.samples), default=0)

    def __str__(self):
        return (
            f"{self.wall:.2f} s wall, {self.cpu:.2f} s CPU, "
            f"peak {self.peak_mb:.0f} MB in total (PSS), "
            f"{self.parent_peak_mb:.0f} MB in the parent (RSS)"
        )


def measure_command(*command, **options):
    """Run `command` with the Popen `options`, and return its `ResourceUsage`. Exit if it fails.

    No other child of this process may be running, since its usage would be included.
    """
    # Linux adds a process's CPU time to its reaper's. As a subreaper, this process counts orphans.
    if ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise SystemExit("PR_SET_CHILD_SUBREAPER failed, so CPU times would be too low.")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        cpu_before, start = _get_child_cpu_seconds(), time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        sampler = _Sampler(process.pid)
        sampler.start()
        process.wait()
        wall = time.perf_counter() - start
        sampler.stop()
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(process.args)} failed:\n{log.read()[-3000:]}")
    if psutil.wait_procs(psutil.Process().children(recursive=True), _ORPHAN_TIMEOUT_SECONDS)[1]:
        raise SystemExit(f"{command[0]} left processes running, whose CPU time can't be counted.")
    cpu, sampled_cpu = _get_child_cpu_seconds() - cpu_before, sum(sampler.cpu.values())
    if cpu < sampled_cpu:
        raise SystemExit(
            f"Samples of {command[0]} show {sampled_cpu:.2f} CPU seconds, "
            f"but getrusage reports only {cpu:.2f}."
        )
    return ResourceUsage(wall, cpu, sampler.parent_peak_mb, sampler.samples)


def measure_dpgrade(*arguments):
    """Run the dpgrade command with `arguments`, and return its `ResourceUsage`."""
    return measure_command(Path(sys.executable).with_name("dpgrade"), *arguments)


def compile_dpgrade():
    """Compile the checkout to bytecode, as pip does for an installed package."""
    for package in ("grader", "reference"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def describe_machine():
    """Return one line with the processor, the memory, the Python version and the load."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = processor[1] if processor else platform.machine()
    memory_gib = psutil.virtual_memory().total / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model}, "
        f"{memory_gib:.0f} GiB, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class _Sampler(threading.Thread):
    def __init__(self, parent):
        super().__init__(daemon=True)
        self.samples, self.cpu, self.parent_peak_mb = [], {}, 0
        self._parent, self._done = parent, threading.Event()

    def stop(self):
        self._done.set()
        self.join()

    def run(self):
        start, interval = time.perf_counter(), _SAMPLE_INTERVAL_SECONDS
        while not self._done.wait(interval):
            before = time.thread_time()
            self._record_sample(time.perf_counter() - start)
            # Sampling many processes is expensive, so limit it to 2% of one core.
            interval = max(_SAMPLE_INTERVAL_SECONDS, 50 * (time.thread_time() - before))

    def _record_sample(self, seconds):
        usage_by_pid = {}
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                self.cpu[process] = sum(process.cpu_times()[:2])
                usage_by_pid[process.pid] = process.memory_full_info().pss / 1e6, process.num_fds()
        with suppress(OSError):
            if peak := re.search(
                r"VmHWM:\s*(\d+)", Path(f"/proc/{self._parent}/status").read_text()
            ):
                self.parent_peak_mb = int(peak[1]) * 1024 / 1e6
        if self._parent in usage_by_pid:
            parent_mb, parent_descriptors = usage_by_pid.pop(self._parent)
            others_mb, others_descriptors = (
                sum(usage[index] for usage in usage_by_pid.values()) for index in (0, 1)
            )
            self.samples.append(
                Sample(
                    seconds,
                    len(usage_by_pid) + 1,
                    parent_mb,
                    others_mb,
                    parent_descriptors,
                    others_descriptors,
                )
            )
