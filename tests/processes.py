"""Commands in processes of their own, forked from a server that has done the imports: those take 10 s."""

import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from drawing import blank_plots

SERVER = multiprocessing.get_context("forkserver")


def _run(arguments, environment, folder):
    os.setsid()
    os.environ.update(environment)
    # A loader's workers would otherwise start a server of their own.
    multiprocessing.set_start_method("fork", force=True)
    for stream, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    blank_plots().start()
    sys.argv = arguments[1:]
    try:
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def start(arguments, folder, **environment):
    """As `python ARGUMENTS`, which begin with `-m`. Its output goes to `out` and `err` in the folder."""
    SERVER.set_forkserver_preload(
        ["processes", "monai_ssl_plugin", "timm", "pytest", "matplotlib.figure", "torch._dynamo"]
    )
    process = SERVER.Process(target=_run, args=(list(map(str, arguments)), environment, str(folder)))
    process.start()
    return process


def run(*arguments, ranks=1):
    """To its end. Several ranks get what `torchrun` would give them."""
    with tempfile.TemporaryDirectory() as folder:
        shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
        own = [shared | {"RANK": str(k), "LOCAL_RANK": str(k)} for k in range(ranks)] if ranks > 1 else [{}]
        processes = [start(arguments, folder, **environment) for environment in own]
        for process in processes:
            process.join(300)
            process.kill()
        texts = (Path(folder, name).read_text("utf-8") for name in ("out", "err"))
        return subprocess.CompletedProcess(arguments, max(process.exitcode != 0 for process in processes), *texts)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
