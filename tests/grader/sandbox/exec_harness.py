"""A harness that executes its payload as Python, with `send` and `emit` (JSON) as globals."""

import json

import gymnasium  # noqa: F401  (gives the kernel the memory footprint of the real harness)
from IPython import get_ipython


def serve(payload, send):
    namespace = get_ipython().user_ns
    namespace.update(send=send, emit=lambda value: send(json.dumps(value).encode()))
    try:
        exec(payload, namespace)
    except BaseException as error:
        send(json.dumps(type(error).__name__).encode())
