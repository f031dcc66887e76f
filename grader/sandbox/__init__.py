"""Runs student code in resource-limited, isolated IPython kernels.

Three kinds of process take part:

- The host is the grading process. It uses `launcher`, `server_process`, `kernel_process`,
  `clients` and `monitor`.
- The server (`server`) forks a kernel for each start request of the host.
- A kernel (`kernel_main`, `ipython_kernel`, `linux_isolation`, `harness`) runs student code.

`backends` selects the isolation mechanism, and `platforms` holds the remaining code that depends on
the operating system.
"""
