"""A Jupyter front end for tests: sends a real ipykernel the requests that JupyterLab sends."""

from jupyter_client.manager import start_new_kernel


class FrontEnd:
    def __init__(self, directory):
        self.manager, self.client = start_new_kernel(cwd=str(directory))

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def start(self, code, **metadata):
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        message = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def collect_outputs(self, request_id):
        """Return the outputs by MIME type, with `execution_count`, `printed` and `ename`."""
        outputs = {"printed": ""}
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            content = message["content"]
            if message["parent_header"].get("msg_id") != request_id:
                continue
            if content.get("execution_state") == "idle":
                return outputs
            outputs |= content.get("data", {})
            outputs["printed"] += content.get("text", "")
            outputs |= {key: content[key] for key in ("ename", "execution_count") if key in content}

    def run(self, code, **metadata):
        return self.collect_outputs(self.start(code, **metadata))
