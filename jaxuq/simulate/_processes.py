"""Commands that leave nothing running: not after a timeout, Ctrl-C or this process's death.

As a script, this file is the guard that sees to the last of those, so it imports nothing of jaxuq.
"""

import errno
import functools
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

# What a scheduler, a user or the kernel sends. None is the program's own doing.
FROM_OUTSIDE = "SIGTERM", "SIGKILL", "SIGINT", "SIGHUP"
# Between SIGTERM and SIGKILL, for a launcher to end remote ranks or return a licence.
_GRACE_SECONDS = 2.0
# Inherited, so it finds a descendant that has left both its parent and its process group.
_MARK = "JAXUQ_RUN"

_running: dict[int, str] = {}  # each command's campaign
_stopped: set[str] = set()
_guard_lock = threading.Lock()


class Stopped(Exception):
    """The campaign ended while the command ran."""


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def end_trees(leaders: Iterable[int]) -> None:
    """Each one's process group, and its descendants that have left the group."""
    import psutil

    def is_alive(process: Any) -> bool:
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    leaders, members, marks = list(leaders), [], set()
    for leader in leaders:
        with suppress(psutil.Error):
            members += [root := psutil.Process(leader), *root.children(recursive=True)]
            marks.add(root.environ().get(_MARK, _MARK))
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process not in members and process.environ().get(_MARK) in marks:
                members.append(process)
    for number in signal.SIGTERM, signal.SIGKILL:
        for leader in leaders:
            _signal_group(leader, number)
        for member in members:
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(member.pid) not in leaders:
                    member.send_signal(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(is_alive, members)) and time.monotonic() < deadline:
            time.sleep(0.005)


@functools.cache
def _guard(parent: int) -> int:
    """The pipe to this process's guard. It closes when the process ends, in whatever way."""
    reading, writing = os.pipe()
    streams: list[Any] = [(os.POSIX_SPAWN_DUP2, reading, 0)]
    streams += [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    line = [sys.executable, "-P", __file__]
    os.posix_spawn(sys.executable, line, os.environ, file_actions=streams, setpgroup=0)
    os.close(reading)
    return writing


def _tell(guard: int, leader: int) -> None:
    """A negative number says that this command has ended."""
    with suppress(BrokenPipeError):  # a lost guard is no reason to lose a run
        os.write(guard, b"%d\n" % leader)


def _start(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    # A program that was just copied is busy while another thread's child has yet to close it.
    for _ in range(100):
        try:
            return subprocess.Popen(arguments, **options)
        except OSError as error:
            if error.errno != errno.ETXTBSY:
                raise
            time.sleep(0.01)
    return subprocess.Popen(arguments, **options)


def execute(
    arguments: list[str],
    folder: str,
    logs: tuple[IO[bytes], IO[bytes]],
    environment: dict[str, str],
    timeout: float | None,
    campaign: str,
) -> int | None:
    """The exit status, or None after a timeout."""
    with _guard_lock:
        guard = _guard(os.getpid())
    late = threading.Event()

    def expire() -> None:
        late.set()
        end_trees([process.pid])

    # Popen.wait(timeout) polls, and would notice the end up to 50 ms late.
    timer = threading.Timer(timeout, expire) if timeout else None
    process = _start(
        arguments,
        cwd=folder,
        env=os.environ | environment | {_MARK: secrets.token_hex(8)},
        stdin=subprocess.DEVNULL,
        stdout=logs[0],
        stderr=logs[1],
        start_new_session=True,
    )
    try:
        _tell(guard, process.pid)
        _running[process.pid] = campaign
        if timer:
            timer.daemon = True
            timer.start()
        if campaign not in _stopped:
            process.wait()
    finally:
        if timer:
            timer.cancel()
            if late.is_set():
                timer.join()
        if process.returncode is None:
            end_trees([process.pid])
            process.wait()
        _signal_group(process.pid, signal.SIGKILL)  # whatever it left in the background
        _running.pop(process.pid, None)
        _tell(guard, -process.pid)
    if campaign in _stopped:  # a program may answer SIGTERM with partial output and status 0
        raise Stopped
    return None if late.is_set() else process.returncode


def stop(campaign: str) -> None:
    _stopped.add(campaign)
    if leaders := [leader for leader, owner in _running.copy().items() if owner == campaign]:
        end_trees(leaders)


if __name__ == "__main__":
    orphans: set[int] = set()
    for pid in map(int, sys.stdin):
        orphans.add(pid) if pid > 0 else orphans.discard(-pid)
    if orphans:
        end_trees(orphans)
