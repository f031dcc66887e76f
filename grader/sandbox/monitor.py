"""Measures, from the host, the resources that a kernel and its descendants use."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from grader.assignment.schema import Limits
from grader.sandbox import platforms
from grader.sandbox.config import MB
from grader.sandbox.directories import measure_directory_bytes

TerminationReason = Literal["cpu", "wall", "memory", "crash", "result", "processes", "budget"]

# A longer interval between samples means that the host was stalled, so the excess is not charged.
_MAX_SAMPLE_INTERVAL_SECONDS = 0.25
# ZeroMQ limits the size of each frame of a message, but not the number of frames.
_MAX_HOST_GROWTH_BYTES = 512 * MB


class ResourceMonitor:
    """Compares the usage of `process_tree` and `scratch_directory` with `limits`.

    Time limits apply since the last `restart_timers`. The other limits apply to the increase over
    the idle kernel. Waiting time is wall time during which no thread is runnable.
    """

    def __init__(
        self, process_tree: platforms.ProcessTree, scratch_directory: Path, limits: Limits
    ) -> None:
        self._process_tree, self._limits = process_tree, limits
        self._scratch_directory = scratch_directory
        self._host = psutil.Process()
        self._cpu_seconds_by_pid: dict[int, float] = {}
        self._sampled_cpu_seconds = self.cpu_seconds = self._waiting_seconds = 0.0
        self._processes: list[psutil.Process] = []
        self._thread_count = self._resident_bytes = 0
        self.start_cell()
        self.sample_usage()
        self._idle_thread_count = self._thread_count
        self._idle_resident_bytes = self._resident_bytes
        self._idle_file_bytes = measure_directory_bytes(scratch_directory)

    @property
    def total_seconds(self) -> float:
        """The kernel's CPU time plus waiting time so far. `restart_timers` does not reset it."""
        return self.cpu_seconds + self._waiting_seconds

    def start_cell(self) -> None:
        """Record the baselines for the cell that is about to run."""
        self._host_baseline_bytes = self._host.memory_info().rss
        self.restart_timers()

    def restart_timers(self) -> None:
        """Count CPU time and waiting time from now on."""
        self._cpu_baseline, self._waiting_baseline = self.cpu_seconds, self._waiting_seconds
        self._last_sample_time = time.monotonic()

    def sample_usage(self) -> None:
        """Update the CPU time, waiting time, thread count and resident memory."""
        previous_seconds, self._cpu_seconds_by_pid = self._cpu_seconds_by_pid, {}
        self._processes = self._process_tree.list_processes()
        self._thread_count = self._resident_bytes = 0
        seconds_with_children, is_runnable = 0.0, False
        for process in self._processes:
            with suppress(psutil.Error, OSError), process.oneshot():
                times = process.cpu_times()
                seconds = self._cpu_seconds_by_pid[process.pid] = times.user + times.system
                added_seconds = max(0.0, seconds - previous_seconds.get(process.pid, 0.0))
                self._sampled_cpu_seconds += added_seconds
                seconds_with_children += seconds + times.children_user + times.children_system
                self._thread_count += process.num_threads()
                self._resident_bytes += process.memory_info().rss
                # A chain of short-lived processes shows no CPU time, so it must count as waiting.
                if not is_runnable and process.pid in previous_seconds:
                    is_runnable = platforms.is_runnable(process, added_seconds)
        # The sampled sum misses children that lived only between two samples. The sum with children
        # misses those that their parent never reaped.
        self.cpu_seconds = max(self.cpu_seconds, self._sampled_cpu_seconds, seconds_with_children)
        now = time.monotonic()
        if not is_runnable:
            self._waiting_seconds += min(now - self._last_sample_time, _MAX_SAMPLE_INTERVAL_SECONDS)
        self._last_sample_time = now

    def find_exceeded_limit(
        self, cpu_seconds: float, wall_seconds: float
    ) -> TerminationReason | None:
        """Return the limit that the last sample exceeds, or None.

        `cpu_seconds` bounds the CPU time, and `wall_seconds` the waiting time.
        """
        if self._thread_count - self._idle_thread_count > self._limits.processes:
            return "processes"
        if self._is_over_memory_limit():
            return "memory"
        if self.cpu_seconds - self._cpu_baseline > cpu_seconds:
            return "cpu"
        return "wall" if self._waiting_seconds - self._waiting_baseline > wall_seconds else None

    def _is_over_memory_limit(self) -> bool:
        if self._host.memory_info().rss - self._host_baseline_bytes > _MAX_HOST_GROWTH_BYTES:
            return True
        # Files count as memory, because the temporary directory is often a tmpfs.
        file_bytes = (
            measure_directory_bytes(self._scratch_directory)
            - self._idle_file_bytes
            + sum(map(platforms.measure_unlinked_bytes, self._processes))
        )
        remaining_bytes = self._limits.memory_mb * MB - file_bytes
        return (
            self._resident_bytes - self._idle_resident_bytes > remaining_bytes
            and sum(map(platforms.measure_unshared_bytes, self._processes)) > remaining_bytes
        )
