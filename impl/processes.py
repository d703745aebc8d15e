"""Worker processes that survive what a user's code does to them, and never outlive their parent.

They do not run the main script again, as those of `multiprocessing` do, so a script needs no guard.
"""

import faulthandler
import gc
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from contextvars import Context
from functools import cached_property, partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, NoReturn, TypeVar

import cloudpickle
import psutil
from threadpoolctl import threadpool_limits

from backproof.impl.pulse import PULSE_BYTES, Pulse, Stall, death, tick, watched_by_parent
from backproof.impl.streams import flush_output, standard_stream
from backproof.theory.errors import Accident, InputError

T = TypeVar("T")
Task = Callable[[Any], T]

# Each fork of `spread` holds a whole run in memory.
_MOST_FORKS = 4
# A worker that has gained this many bytes is replaced.
_MOST_GROWTH = 300 << 20
_START = "import sys; sys.path[:] = sys.argv[4:]; from backproof.impl.processes import _spawned; _spawned()"


class Unsendable(InputError):
    """The subject cannot run in another process, as when it cannot be pickled."""


class _Reply(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class Workers:
    """Up to `count` processes that each hold `subject`, started when needed and kept until `close`.

    A fork inherits the subject. Where a fork is unsafe, a new interpreter loads it from `pickled()`.
    """

    def __init__(self, subject: Any, count: int, pickled: Callable[[], bytes], *, fork: bool = True) -> None:
        self._subject, self._count, self._pickled, self._fork = subject, count, pickled, fork
        self._idle: list[_Worker] = []

    def map(self, tasks: Iterable[Task[T]]) -> Generator[T, None, None]:
        """`task(subject)` for each task, in order. A process that dies or stalls raises `Accident`."""
        waiting, due = enumerate(tasks), 0
        busy: dict[_Worker, int] = {}
        replies: dict[int, _Reply] = {}
        try:
            while True:
                failed = any(reply.error for reply in replies.values())
                while len(busy) < self._count and not failed and (numbered := next(waiting, None)):
                    worker = self._idle.pop() if self._idle else self._started()
                    busy[worker] = numbered[0]
                    worker.send(numbered[1])
                if not busy:
                    return
                wait([worker.connection for worker in busy], tick())
                for worker in list(busy):
                    if reply := worker.reply():
                        replies[busy.pop(worker)] = reply
                        worker.close() if reply.error or worker.has_swollen() else self._idle.append(worker)
                while reply := replies.pop(due, None):
                    if reply.error:
                        raise reply.error
                    yield reply.value
                    due += 1
        finally:
            for worker in busy:
                worker.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _started(self) -> "_Worker":
        return _Worker(self._subject, None if self._forks else self._pickled())

    @cached_property
    def _forks(self) -> bool:
        return self._fork and can_fork()


def spread(function: Callable[[Any], T], arguments: Sequence[Any]) -> list[T]:
    """Our own function of each argument, in forks on the other cores where that is safe."""
    count, found = min(cores(), _MOST_FORKS, len(arguments)), list[T]()
    if count < 2 or not can_fork():
        return [*map(function, arguments)]
    # A fork dies if, say, there is not the memory for several at once. One at a time may still succeed.
    with suppress(Accident), closing(Workers(function, count, bytes)) as workers:
        found.extend(workers.map(partial(_on_one_core, argument) for argument in arguments))
    return [*found, *map(function, arguments[len(found) :])]


def _on_one_core(argument: Any, function: Callable[[Any], T]) -> T:
    with threadpool_limits(1, "blas"):
        return function(argument)


def can_fork() -> bool:
    """Whether forking is safe. A fork has only one thread, and would wait for any others for ever.

    Some libraries stop their threads for a fork, as NumPy's BLAS does. So threads are counted after a trial
    fork.
    """
    # A worker has no use for the thread that draws progress bars.
    own = [thread for thread in threading.enumerate() if not type(thread).__module__.startswith("rich.")]
    if sys.platform != "linux" or len(own) > 1:
        return False
    if not (pid := _fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    return bool(psutil.Process().num_threads() <= threading.active_count())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    def __init__(self, subject: Any, pickled: bytes | None) -> None:
        self.connection, theirs = Pipe()
        self._argument: bytes | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        self._first_size: int | None = None
        self._first, parent = pickled, os.getpid()
        with theirs, _shared_file() as file:
            memory = mmap.mmap(file.fileno(), PULSE_BYTES)
            if pickled is None:
                flush_output()
                if not (pid := _fork()):
                    # A sweep of the inherited objects would copy every page that holds one.
                    gc.freeze()
                    Context().run(_serve, theirs, memory, parent, subject)
            else:
                handles = theirs.fileno(), file.fileno()
                arguments = [sys.executable, "-c", _START, *map(str, (*handles, parent, *sys.path))]
                self._process = subprocess.Popen(arguments, pass_fds=handles, process_group=0)
                pid = self._process.pid
        self._pid, self._pulse = pid, Pulse(memory)
        self._stall = Stall(self._pulse, pid)

    def send(self, task: Task[Any]) -> None:
        first, self._first, self._argument = self._first, None, None
        # If it has died, `reply` says how.
        with suppress(ConnectionError):
            self.connection.send_bytes(cloudpickle.dumps((first, task)))

    def reply(self) -> _Reply | None:
        ended = self._ended(os.WNOHANG)
        try:
            while self.connection.poll():
                if isinstance(message := self.connection.recv(), _Reply):
                    return message
                self._argument = message
        except (EOFError, OSError):
            ended = True
        if ended:
            self.close()
        accident = death(self._status or 0, self._pulse.step) if ended else self._stall.accident()
        if accident is None:
            return None
        accident.argument = self._argument and pickle.loads(self._argument)
        return _Reply(error=accident)

    def has_swollen(self) -> bool:
        """Whether it has gained much memory since its first task. JAX, say, keeps all that it compiles."""
        with suppress(psutil.Error):
            size = psutil.Process(self._pid).memory_info().rss
            self._first_size = self._first_size or size
            return bool(size > self._first_size + _MOST_GROWTH)
        return False

    def close(self) -> None:
        """Kill the worker. It leads a process group, so whatever the user's code has started ends with it."""
        if not self.connection.closed:
            self.connection.close()
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
            if not self._ended(os.WNOHANG):
                os.kill(self._pid, signal.SIGKILL)
                self._ended(0)

    def _ended(self, options: int) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, options)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
            if self._process:
                self._process.returncode = self._status
        return self._status is not None


def _fork() -> int:
    # Python and JAX warn of any fork beside threads, which `can_fork` looks into.
    with warnings.catch_warnings(action="ignore"):
        return os.fork()


def _shared_file() -> Any:
    """In memory where that is possible, so that a full disk does no harm."""
    in_memory = hasattr(os, "memfd_create")
    file = os.fdopen(os.memfd_create("pulse"), "r+b") if in_memory else tempfile.TemporaryFile()  # noqa: SIM115
    file.write(bytes(PULSE_BYTES))
    file.flush()
    return file


def _spawned() -> None:
    connection, file, parent = map(int, sys.argv[1:4])
    _serve(Connection(connection), mmap.mmap(file, PULSE_BYTES), parent, None)


def _serve(connection: "Connection[Any, Any]", memory: mmap.mmap, parent: int, subject: Any) -> NoReturn:
    try:
        watched_by_parent(Pulse(memory, lambda argument: connection.send(pickle.dumps(argument))), parent)
        _detach()
        while True:
            pickled, task = pickle.loads(connection.recv_bytes())
            try:
                subject = subject if pickled is None else _loaded(pickled)
                reply = _Reply(task(subject))
            except BaseException as error:
                if not isinstance(error, InputError | Accident | KeyboardInterrupt):
                    error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                reply = _Reply(error=error)
            flush_output()
            connection.send(reply)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(3)


def _loaded(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise Unsendable(f"A worker process cannot load the code: {error}") from None


def _detach() -> None:
    """Leave the terminal and the signals to the parent, and take one core."""
    with suppress(OSError):
        os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout, sys.stderr = standard_stream(1), standard_stream(2)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
