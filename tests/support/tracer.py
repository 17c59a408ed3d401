"""Kills a process at its n-th system call, from a fork of that process."""

import ctypes
import os
import signal

_SEIZE, _INTERRUPT, _SYSCALL, _SYSGOOD = 0x4206, 0x4207, 24, 1
_PR_SET_PTRACER, _WALL = 0x59616D61, 0x40000000


def kill_at(number, thread, before_the_kill):
    """Count the calls of one thread from here on. `before_the_kill` runs in the fork, while that thread is stopped."""
    libc, victim, (traced, tell) = ctypes.CDLL(None), os.getpid(), os.pipe()
    libc.prctl(_PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
    if os.fork():
        os.close(tell)
        assert os.read(traced, 1), "ptrace is not allowed here"
        return
    try:
        assert libc.ptrace(_SEIZE, thread, 0, _SYSGOOD) == libc.ptrace(_INTERRUPT, thread, 0, 0) == 0
        os.waitpid(thread, _WALL)
        os.write(tell, b".")
        stops = passed_on = 0
        while stops <= 2 * number:  # it stops as it enters a call, and as it leaves it
            libc.ptrace(_SYSCALL, thread, 0, passed_on)
            if not os.WIFSTOPPED(status := os.waitpid(thread, _WALL)[1]):
                return
            is_call = os.WSTOPSIG(status) == signal.SIGTRAP | 0x80
            stops, passed_on = stops + is_call, 0 if is_call else os.WSTOPSIG(status)
        if before_the_kill():
            os.kill(victim, signal.SIGKILL)
    finally:
        os._exit(0)
