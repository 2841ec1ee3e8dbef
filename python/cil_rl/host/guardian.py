"""Ends the worker, and all that it started, when `cil` hangs up or dies.

This takes a process of its own, because an environment can hang while it holds the GIL. `cil` cannot ask the kernel for
a signal at its death either: that follows the thread that started the child, and reaches no grandchild.
"""

import contextlib
import ctypes
import faulthandler
import os
import select
import signal
import socket
import threading
import time
from pathlib import Path
from typing import NoReturn

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
# Makes the worker write its stack to the socket and die.
STACK_SIGNAL = signal.SIGUSR2
# The time that the environments get for `close()`.
GRACE_SECONDS = 2.0


def prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def fork_worker(connection: socket.socket) -> None:
    """Returns in the worker. The calling process stays behind as its guardian."""
    # A service manager signals every process at once, and `cil` needs its environments until it has saved.
    # Unlike SIG_IGN, a handler does not pass to the programs that an environment runs.
    signal.signal(signal.SIGTERM, lambda *_: None)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    if worker := os.fork():
        guard(worker, connection)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    faulthandler.enable(connection.fileno())
    faulthandler.register(STACK_SIGNAL, connection.fileno(), chain=True)


def guard(worker: int, connection: socket.socket) -> NoReturn:
    """Exits as a shell would: with the worker's code, or with 128 plus the signal that ended it."""
    signal.signal(STACK_SIGNAL, lambda number, _: send(worker, number))
    threading.Thread(target=kill_after_hangup, args=(worker, connection), daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    # As the subreaper, this process inherits each generation of orphans, even those in a session of their own.
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for orphan in children():
                send(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def kill_after_hangup(worker: int, connection: socket.socket) -> None:
    hangup = select.poll()
    hangup.register(connection, select.POLLRDHUP)
    hangup.poll()
    time.sleep(GRACE_SECONDS)
    send(worker, signal.SIGKILL)


def send(process: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(process, number)


def children() -> list[int]:
    found = []
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            _state, parent, *_ = Path("/proc", process, "stat").read_bytes().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                found.append(int(process))
    return found
