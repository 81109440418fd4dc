"""Loads driftrec once, then forks a command for each line on stdin and answers with its pid."""

import gc
import json
import os
import signal
import sys
from pathlib import Path

import driftrec.consumers.probes  # noqa: F401
from driftrec.cli import main
from driftrec.cli.compile import compile_kernels


def _supervise(arguments: list[str], folder: str, environment: dict[str, str], cold: bool) -> None:
    """Run the command in a child, and leave its exit status in a file."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.environ.update(environment)
        for number, path in enumerate((os.devnull, f"{folder}/out", f"{folder}/log")):
            os.dup2(os.open(path, os.O_RDWR), number)
        if cold:
            os.execv(sys.executable, [sys.executable, "-m", "driftrec", *arguments])
        sys.argv = ["driftrec", *arguments]
        main()
        sys.exit()
    print(pid, flush=True)
    Path(folder, "status").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    os._exit(0)


if __name__ == "__main__":
    compile_kernels()
    gc.freeze()  # or each fork would copy the heap to collect it
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if not os.fork():
            _supervise(*json.loads(line))
