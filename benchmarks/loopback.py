"""One script in several new processes, which form a cluster on this machine's loopback."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

# Gloo would otherwise listen on whichever address the machine's name has.
JOIN = """
import functools, jaxlib._jax as runtime
runtime.make_gloo_tcp_collectives = functools.partial(
    runtime.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
jax.distributed.initialize(
    "127.0.0.1:{port}", {size}, {rank},
    coordinator_bind_address="127.0.0.1:{port}", cluster_detection_method="deactivate",
)
"""


def on_loopback(script, devices, seconds=240):
    """The last line that each process prints. `devices` has each one's number of CPU devices."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        running = []
        for rank, count in enumerate(devices):
            setup = "import jax\njax.config.update('jax_platforms', 'cpu')\n"
            setup += f"jax.config.update('jax_num_cpu_devices', {count})\n"
            if len(devices) > 1:
                setup += JOIN.format(port=port, size=len(devices), rank=rank)
            # A file, since a full pipe would stop one process while another is waited for.
            printed = stack.enter_context(tempfile.TemporaryFile("w+"))
            command = [sys.executable, "-c", setup + script]
            process = subprocess.Popen(command, stdout=printed, cwd=Path(__file__).parents[1])
            stack.enter_context(process)
            stack.callback(process.kill)
            running.append((process, printed))
        lines = []
        for rank, (process, printed) in enumerate(running):
            if process.wait(seconds):
                raise RuntimeError(f"Process {rank} ended with status {process.returncode}.")
            printed.seek(0)
            lines.append(printed.readlines()[-1])
        return lines
