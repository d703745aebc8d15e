"""Noticing that a user's code has died or will never return.

The code's caller marks a `Pulse` on the way in and out, which costs next to nothing. A watcher reads it: the
parent process where there is one, and otherwise a thread.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

from backproof.theory.errors import Accident, InputError

# The seconds that one step of a user's code may compute, compiling included, or may wait.
PATIENCE = 20.0
# A process that gets less than this share of a core is waiting, and not just short of a turn.
_IDLE = 0.02
_STEP, _BEATS = 0, 1
PULSE_BYTES = 16
_UNTIMED = -1


class Pulse:
    """Where a user's code marks its progress, so that a watcher can notice a hang.

    `memory` may be shared with another process. `announce` is told of each argument that the code is given.
    """

    def __init__(self, memory: Any = None, announce: Callable[[Any], None] | None = None) -> None:
        self._counts = memoryview(memory or bytearray(PULSE_BYTES)).cast("q")
        self._announce = announce
        self.argument: Any = None
        self.accident: Accident | None = None

    @property
    def step(self) -> int:
        return self._counts[_STEP]

    @property
    def beats(self) -> int:
        return self._counts[_BEATS]

    def give(self, argument: Any) -> None:
        self.argument = argument
        if self._announce:
            self._announce(argument)

    def mark(self, step: int) -> None:
        """The code is starting on `step`, or with 0 has returned. After an accident it may do neither."""
        self._counts[_STEP] = step
        self._counts[_BEATS] += 1
        if self.accident:
            raise self.accident


class Stall:
    """Looks at a pulse every `tick()`. Looks and CPU time are counted, so that neither a busy machine nor a
    suspended one uses up the patience."""

    def __init__(self, pulse: Pulse, pid: int) -> None:
        self._pulse, self._pid, self._beats = pulse, pid, -1
        self._cpu: list[float] = []
        self._next_look = 0.0

    def accident(self) -> Accident | None:
        if time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + 0.9 * tick()
        if (step := self._pulse.step) in (0, _UNTIMED) or self._pulse.beats != self._beats:
            self._beats, self._cpu = self._pulse.beats, []
            return None
        import psutil

        with suppress(psutil.Error):
            times = psutil.Process(self._pid).cpu_times()
            self._cpu.append(times.user + times.system)
        if self._cpu and self._cpu[-1] - self._cpu[0] >= PATIENCE:
            return Accident("endless", f"had computed for {PATIENCE:g} seconds, and may be endless", step)
        looks = round(PATIENCE / tick())
        if len(self._cpu) > looks and self._cpu[-1] - self._cpu[-1 - looks] < _IDLE * PATIENCE:
            return Accident("hung", f"had slept or waited for {PATIENCE:g} seconds, and may be hung", step)
        return None


def tick() -> float:
    return PATIENCE / 20


def death(status: int, step: int) -> Accident:
    """`status` is a process's exit status, or minus the signal that ended it."""
    if status >= 0:
        return Accident("crash", f"ended its process, with exit status {status}", step)
    if -status == signal.SIGKILL:
        return Accident("crash", "was killed (SIGKILL), perhaps for lack of memory", step)
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return Accident("crash", f"crashed ({name}: {signal.strsignal(-status)})", step)


# The pulse of each thread that is being watched, by process and thread.
_PULSES: dict[tuple[int, int], Pulse] = {}
_true_exit = os._exit


def current_pulse() -> Pulse | None:
    return _PULSES.get((os.getpid(), threading.get_ident()))


def watched_by_parent(pulse: Pulse, parent: int) -> None:
    """For a new process. Its `parent` reads the pulse, and it ends when the parent does, however that is."""
    _PULSES[os.getpid(), threading.get_ident()] = pulse

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        _true_exit(3)

    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
        if os.getppid() != parent:
            _true_exit(3)
    else:
        threading.Thread(target=follow, daemon=True).start()


@contextmanager
def guarded() -> Iterator[Pulse]:
    """A block that raises `Accident` if code that marks the pulse stalls or calls `os._exit`.

    With no parent watching, a native crash still ends the process, though with a message.
    """
    if pulse := current_pulse():
        yield pulse
        return
    key, pulse, over = (os.getpid(), threading.get_ident()), Pulse(), threading.Event()
    by_signal = hasattr(signal, "pthread_kill") and threading.current_thread() is threading.main_thread()

    def watch() -> None:
        stall = Stall(pulse, os.getpid())
        while not over.wait(tick()):
            if not (pulse.accident or _in_debugger(key[1])) and (accident := stall.accident()):
                pulse.accident = accident
            if pulse.accident and pulse.step:
                # Only a signal ends a sleep, and only the main thread handles one.
                if by_signal:
                    signal.pthread_kill(key[1], signal.SIGVTALRM)
                else:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(key[1]), ctypes.py_object(Accident)
                    )

    def forget() -> None:
        del _PULSES[key]
        if not _PULSES:
            os._exit = _true_exit

    with ExitStack() as stack:
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
            stack.callback(faulthandler.disable)
        if by_signal:
            usual = signal.signal(signal.SIGVTALRM, lambda *_: pulse.mark(0))
            stack.callback(signal.signal, signal.SIGVTALRM, usual)
        _PULSES[key], os._exit = pulse, _exit
        stack.callback(forget)
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        stack.callback(watcher.join)
        stack.callback(over.set)
        try:
            yield pulse
        finally:
            if pulse.accident:
                pulse.accident.argument = pulse.argument
                raise pulse.accident


@contextmanager
def users_code(name: str, *, timed: bool = True) -> Iterator[None]:
    """One call of a user's code. An `Exception` is passed on, and any other abrupt end is bad input."""
    try:
        with guarded() as pulse:
            outer = pulse.step
            pulse.mark(1 if timed else _UNTIMED)
            try:
                yield
            finally:
                pulse.mark(outer)
    except Accident as accident:
        # It is reported here, and an outer block need not raise it again.
        pulse.accident = None
        raise InputError(f"{name} {accident.what}. Make it return normally.") from None
    except (Exception, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        raise InputError(
            f"{name} raised {type(error).__name__}: {error}. Make it return normally."
        ) from error


def _exit(status: int) -> NoReturn:
    if (pulse := current_pulse()) and pulse.step:
        pulse.accident = Accident("crash", f"called os._exit({status})", pulse.step)
        raise pulse.accident
    _true_exit(status)


def _in_debugger(thread: int) -> bool:
    """Whether the thread is waiting at a breakpoint."""
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return any(frame.f_code.co_name in ("trace_dispatch", "do_wait_suspend") for frame, _ in frames)
