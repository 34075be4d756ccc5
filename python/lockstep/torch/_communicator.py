"""One of the library's communicators, whose ranks meet through a PyTorch store."""

import ctypes
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import DistBackendError

from . import _library as library

Call = tuple[Any, tuple[Any, ...]]
"""A function of the library, and its arguments but for the communicator and the stream."""

_LONGEST_PAUSE_S = 0.1


def milliseconds(timeout: timedelta) -> int:
    return max(1, min(round(timeout.total_seconds() * 1000), library.LONGEST_TIMEOUT_MS))


def poll(ready: Callable[[], bool], when_slow: Callable[[], None]) -> None:
    """Asks ever less often. Once the wait is long, it also calls `when_slow`, which may raise."""
    start = time.monotonic()
    while not ready():
        waited = time.monotonic() - start
        if waited > _LONGEST_PAUSE_S:
            try:
                when_slow()
            except DistBackendError:
                if not ready():  # a peer may have done its part and left since the last look
                    raise
        time.sleep(min(waited / 8, _LONGEST_PAUSE_S))


@dataclass(frozen=True)
class Team:
    """The ranks of a communicator, and the part of a store in which they meet.

    Rank 0 makes the communicator's id, and leaves each other rank a copy: its *invitation*.
    """

    store: Store
    rank: int
    global_ranks: Sequence[int]

    @property
    def size(self) -> int:
        return len(self.global_ranks)

    def part(self, name: str, members: Sequence[int]) -> "Team":
        """Some of the ranks, this one among them, in a new order."""
        return Team(
            PrefixStore(name, self.store),
            members.index(self.rank),
            [self.global_ranks[member] for member in members],
        )

    def with_own_connection(self) -> "Team":
        """For another thread. A wait on a store holds up all else on its connection."""
        store: Any = self.store  # PyTorch's stubs lack `clone`
        return replace(self, store=store.clone())

    def has_invitation(self) -> bool:
        return self.rank == 0 or self.store.check([f"id/{self.rank}"])

    def withdraw_invitations(self) -> None:
        for key in self._invitations():
            self.store.delete_key(key)

    def _invitations(self) -> list[str]:
        return [f"id/{rank}" for rank in range(1, self.size)]

    def share_id(self, timeout: timedelta) -> bytes:
        """Each rank deletes its own copy, so a later team of the same name finds no stale id."""
        if self.rank == 0:
            made = ctypes.create_string_buffer(library.UNIQUE_ID_BYTES)
            library.check(library.get_unique_id(made))
            for key in self._invitations():
                self.store.set(key, made.raw.hex())
            return made.raw
        key = f"id/{self.rank}"
        try:
            self.store.wait([key], timeout)
        except RuntimeError as error:
            raise DistBackendError(
                f"Lockstep: rank {self.global_ranks[0]} has not joined the group"
                f" in {milliseconds(timeout)} ms"
            ) from error
        text = self.store.get(key)
        self.store.delete_key(key)
        return bytes.fromhex(text.decode())


class Communicator:
    """One thread at a time may `issue`. Any thread may do the rest."""

    def __init__(
        self,
        team: Team,
        backend: str,
        timeout: timedelta,
        when_slow: Callable[[], None] = lambda: None,
    ) -> None:
        """Waits for the other ranks. `backend` is "cpu", or "gpu" for the current one."""
        self.team = team
        self.timeout = timeout
        self._ending: str | None = None
        # Without blocking, so that Ctrl-C or `when_slow` can end the wait.
        settings = (
            f"LOCKSTEP_BACKEND={backend}\n"
            f"LOCKSTEP_TIMEOUT_MS={milliseconds(timeout)}\n"
            "NCCL_COMM_BLOCKING=0"
        )
        self._handle = library.new_handle(
            library.comm_init_rank, team.size, team.share_id(timeout), team.rank, settings.encode()
        )
        try:
            poll(lambda: self._state() != library.IN_PROGRESS, when_slow)
            self.check()
        except BaseException:
            self.close(abort=True)
            raise

    def issue(self, calls: Sequence[Call], stream: int | None) -> None:
        """Makes the calls as one group. On the CPU with no stream, they have ended on return."""
        if self._ending is not None:
            raise self._error()
        if len(calls) == 1:
            function, arguments = calls[0]
            result = function(*arguments, self._handle, stream)
        else:
            library.group_start()
            try:
                for function, arguments in calls:
                    function(*arguments, self._handle, stream)  # a refusal fails the whole group
            finally:
                result = library.group_end()
        if result != library.SUCCESS:
            raise self._error()

    def failure(self) -> DistBackendError | None:
        healthy = self._ending is None and self._state() == library.SUCCESS
        return None if healthy else self._error()

    def check(self) -> None:
        if error := self.failure():
            raise error

    def has_gone(self, rank: int) -> bool:
        gone = ctypes.c_int()
        library.check(library.comm_rank_has_gone(self._handle, rank, ctypes.byref(gone)))
        return bool(gone.value)

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self.limit_stalls(timeout)

    def limit_stalls(self, limit: timedelta) -> None:
        """Sets the library's time-out for a while: `timeout` keeps the usual one."""
        if self._ending is None:
            library.comm_set_timeout(self._handle, milliseconds(limit))

    def close(self, abort: bool) -> None:
        """Ends this rank's calls if `abort`, and otherwise waits for them."""
        if self._ending is None:
            self._ending = "aborted" if abort else "destroyed"
            (library.comm_abort if abort else library.comm_destroy)(self._handle)

    def _state(self) -> int:
        state = ctypes.c_int()
        result: int = library.comm_get_async_error(self._handle, ctypes.byref(state))
        return result or state.value

    def _error(self) -> DistBackendError:
        if self._ending is not None:
            return DistBackendError(f"Lockstep: the process group has been {self._ending}")
        return DistBackendError(
            "Lockstep: " + re.sub(r"\brank (\d+)", self._renumber, library.last_error(self._handle))
        )

    def _renumber(self, mention: re.Match[str]) -> str:
        """The library numbers a communicator's ranks from 0, and users know global ranks."""
        rank = int(mention[1])
        return f"rank {self.team.global_ranks[rank]}" if rank < self.team.size else mention[0]
