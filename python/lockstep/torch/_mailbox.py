"""Messages between CPU tensors, with gloo's rules: tags, any source, and any order of posting.

A communicator runs its calls in order, so a send that waits for its receiver would hold up all
that follows. So each direction between two ranks has a communicator of its own, a *link*, with a
thread at each end. A link is made when it is first needed.

An *envelope* with the tag and the size goes before each message. The receiving end reads envelopes
only while a posted receive could match one, which holds back a sender that runs ahead. A message
that no receive matches yet is kept aside, as an *arrival*.

Links have no time-out in the library, because a receive from any source listens to ranks that may
rightly never send. The time-out applies to waiting for a message's work instead.
"""

import contextlib
import ctypes
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from queue import SimpleQueue
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed import DistBackendError

from . import _library as library
from ._communicator import Communicator, Team, milliseconds, poll
from ._host_queue import HostQueue
from ._operation import Operation
from ._work import HostWork

_SENDER, _RECEIVER = 0, 1  # the ranks of a link
_GOODBYE = -1  # the size in a sender's last envelope
_GOODBYE_TIME_S = 1.0
_FOR_EVER = timedelta(milliseconds=library.LONGEST_TIMEOUT_MS)
_CPU = torch.device("cpu")

_Envelope = ctypes.c_int64 * 2
_ENVELOPE_BYTES = ctypes.sizeof(_Envelope)


class _Arrival(NamedTuple):
    peer: int
    tag: int
    data: Tensor


class _Message(HostWork):
    """A send or a receive. `peer` is None for a receive from any rank, until one has matched."""

    def __init__(
        self, mailbox: "Mailbox", tensor: Tensor, peer: int | None, tag: int, sends: bool
    ) -> None:
        super().__init__(Operation(mailbox.team, _CPU, [tensor]))
        self._mailbox = mailbox
        self._ended = threading.Event()
        self.peer = None if peer is None else self.operation.peer(peer)
        self.tag = tag
        self.sends = sends
        # A message may be shorter than its receive, and the rest of the tensor must then survive.
        self.address = self.operation.read(tensor) if sends else self.operation.write(tensor, True)
        self.size = tensor.nbytes

    def matches(self, peer: int, tag: int) -> bool:
        return self.peer in (None, peer) and self.tag == tag

    def take(self, arrival: _Arrival) -> None:
        self.peer, size = arrival.peer, arrival.data.nbytes
        if size > self.size:
            return self.finish(
                DistBackendError(
                    f"Lockstep: {self._mailbox.name(self.peer)} sent {size} bytes"
                    f" with tag {self.tag}, but the receive has room for {self.size}"
                )
            )
        ctypes.memmove(self.address, arrival.data.data_ptr(), size)
        self.finish(None)

    def finish(self, error: Exception | None) -> None:
        super().finish(error)
        self._ended.set()

    def _await(self, timeout: timedelta | None) -> None:
        limit = milliseconds(timeout or self._mailbox.group.timeout)
        if not self.finished and not self._ended.wait(limit / 1000):
            deed = "received" if self.sends else "sent"
            who = "no rank has" if self.peer is None else f"{self._mailbox.name(self.peer)} has not"
            text = f"Lockstep: {who} {deed} the message with tag {self.tag} in {limit} ms"
            self._mailbox.give_up(self, DistBackendError(text))
            self._ended.wait()

    def _source_rank(self) -> int:
        if self.peer is None:
            raise RuntimeError("a receive from any rank has no source until it has ended")
        return self.peer

    source_rank = _source_rank


class _LinkEnd:
    """One end of a link, and the thread that serves it."""

    def __init__(
        self, group: Communicator, team: Team, peer: int, serve: Callable[["_LinkEnd"], None]
    ) -> None:
        self.team = team
        self.peer = peer  # its rank in the group
        self.error: Exception | None = None  # why it has ended
        self.outbox: SimpleQueue[_Message | None] = SimpleQueue()  # only for a sending end
        self._group = group
        self._queue: HostQueue | None = None
        self.thread = threading.Thread(target=serve, args=[self], name="lockstep", daemon=True)

    def connect(self) -> HostQueue:
        poll(self.team.has_invitation, self._check)
        self._queue = HostQueue(Communicator(self.team, "cpu", _FOR_EVER, self._check))
        if self.error is not None:
            raise self.error
        return self._queue

    def stop(self, error: Exception) -> None:
        """Makes the thread's waits fail. The first error stands."""
        self.error = self.error or error
        if self._queue is not None:
            self._queue.communicator.close(abort=True)

    def disconnect(self) -> None:
        if self._queue is not None:
            self._queue.close(abort=False)
        elif self.team.rank == _SENDER:
            with contextlib.suppress(RuntimeError):  # the store may have gone with its rank
                self.team.withdraw_invitations()

    def _check(self) -> None:
        if self.error is not None:
            raise self.error
        if self._group.has_gone(self.peer):
            name = self._group.team.global_ranks[self.peer]
            raise DistBackendError(f"Lockstep: rank {name} has gone, or has destroyed the group")


class Mailbox:
    def __init__(self, group: Communicator) -> None:
        self.group = group
        self.team = group.team
        self._changed = threading.Condition()  # guards the rest
        self._posted: list[_Message] = []  # the receives that nothing has matched, oldest first
        self._arrivals: list[_Arrival] = []
        self._outgoing: dict[int, _LinkEnd] = {}
        self._incoming: dict[int, _LinkEnd] = {}

    def name(self, peer: int) -> str:
        return f"rank {self.team.global_ranks[peer]}"

    def send(self, tensor: Tensor, peer: int, tag: int) -> HostWork:
        self.group.check()
        message = _Message(self, tensor, peer, tag, sends=True)
        if peer == self.team.rank:
            data = torch.empty(message.size, dtype=torch.uint8, device=_CPU)
            ctypes.memmove(data.data_ptr(), message.address, message.size)
            self._deliver(_Arrival(peer, tag, data))
            message.finish(None)
            return message
        with self._changed:
            end = self._end(self._outgoing, peer, self._serve_outgoing)
            if end.error is not None:
                raise end.error
            end.outbox.put(message)
        return message

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> HostWork:
        self.group.check()
        message = _Message(self, tensor, peer, tag, sends=False)
        with self._changed:
            for position, arrival in enumerate(self._arrivals):
                if message.matches(arrival.peer, arrival.tag):
                    message.take(self._arrivals.pop(position))
                    return message
            for source in self._sources(message):
                self._end(self._incoming, source, self._serve_incoming)
            self._posted.append(message)
            self._changed.notify_all()
        self._fail_hopeless_receives()
        return message

    def give_up(self, message: _Message, error: Exception) -> None:
        """A message that is under way takes its link with it."""
        with self._changed:
            unmatched = message in self._posted
            if unmatched:
                self._posted.remove(message)
        if unmatched:
            message.finish(error)
        elif message.peer is not None and not message.finished:
            (self._outgoing if message.sends else self._incoming)[message.peer].stop(error)

    def close(self) -> None:
        """Messages that nobody has waited for are dropped."""
        error = DistBackendError("Lockstep: the process group has been destroyed")
        with self._changed:
            for end in self._incoming.values():
                end.stop(error)
            for end in self._outgoing.values():
                end.outbox.put(None)
            self._changed.notify_all()
        deadline = time.monotonic() + _GOODBYE_TIME_S
        for end in [*self._outgoing.values(), *self._incoming.values()]:
            end.thread.join(max(0, deadline - time.monotonic()))
            end.stop(error)
            end.thread.join()

    @cached_property
    def _team_for_links(self) -> Team:
        return self.team.with_own_connection()

    def _end(
        self, ends: dict[int, _LinkEnd], peer: int, serve: Callable[[_LinkEnd], None]
    ) -> _LinkEnd:
        if peer not in ends:
            members = [self.team.rank, peer] if ends is self._outgoing else [peer, self.team.rank]
            team = self._team_for_links.part("link/{}/{}".format(*members), members)
            ends[peer] = _LinkEnd(self.group, team, peer, serve)
            ends[peer].thread.start()
        return ends[peer]

    def _sources(self, receive: _Message) -> list[int]:
        """The other ranks from which it could come."""
        peers = range(self.team.size) if receive.peer is None else [receive.peer]
        return [peer for peer in peers if peer != self.team.rank]

    def _fail_hopeless_receives(self) -> None:
        failed = []
        with self._changed:
            for receive in list(self._posted):
                errors = [self._incoming[peer].error for peer in self._sources(receive)]
                if errors and all(errors):
                    self._posted.remove(receive)
                    failed.append((receive, errors[0]))
        for receive, error in failed:
            receive.finish(error)

    def _claim(self, peer: int, tag: int, size: int = 0) -> _Message | None:
        """Takes the oldest receive that matches, if it has room. The caller holds the lock."""
        receive = next((posted for posted in self._posted if posted.matches(peer, tag)), None)
        if receive is None or receive.size < size:
            return None
        self._posted.remove(receive)
        receive.peer = peer
        return receive

    def _deliver(self, arrival: _Arrival) -> None:
        with self._changed:
            receive = self._claim(arrival.peer, arrival.tag)
            if receive is None:
                return self._arrivals.append(arrival)
        receive.take(arrival)

    def _serve_outgoing(self, end: _LinkEnd) -> None:
        message = None
        try:
            link = end.connect().communicator
            while (message := end.outbox.get()) is not None:
                _move(link, library.send, _Envelope(message.tag, message.size), _ENVELOPE_BYTES)
                _move(link, library.send, message.address, message.size)
                message.finish(None)
                message = None  # or its tensor would live until the next one comes
            if not link.has_gone(_RECEIVER):
                _move(link, library.send, _Envelope(0, _GOODBYE), _ENVELOPE_BYTES)
        except Exception as error:
            with self._changed:
                end.stop(error)
        end.disconnect()
        for unsent in [message, *(end.outbox.get() for _ in range(end.outbox.qsize()))]:
            if unsent is not None:
                unsent.finish(end.error)

    def _serve_incoming(self, end: _LinkEnd) -> None:
        def has_work() -> bool:
            return bool(end.error) or any(one.peer in (None, end.peer) for one in self._posted)

        try:
            queue = end.connect()
            while True:
                with self._changed:
                    self._changed.wait_for(has_work)
                self._receive_next(end, queue)
        except Exception as error:
            end.stop(error)
        end.disconnect()
        self._fail_hopeless_receives()

    def _receive_next(self, end: _LinkEnd, queue: HostQueue) -> None:
        # Through the stream, since the library reports an error if a blocking call is aborted.
        envelope = _Envelope()
        listening = Operation(end.team, _CPU, [])
        listening.add(library.recv, envelope, _ENVELOPE_BYTES, library.BYTE, _SENDER)
        queue.start(listening).wait()
        tag, size = envelope
        if size == _GOODBYE:
            raise DistBackendError(f"Lockstep: {self.name(end.peer)} has destroyed the group")
        with self._changed:
            receive = self._claim(end.peer, tag, size)
        if receive is None:
            data = torch.empty(size, dtype=torch.uint8, device=_CPU)
            _move(queue.communicator, library.recv, data.data_ptr(), size)
            return self._deliver(_Arrival(end.peer, tag, data))
        try:
            _move(queue.communicator, library.recv, receive.address, size)
        except Exception as error:
            receive.finish(end.error or error)
            raise
        receive.finish(None)


def _move(link: Communicator, function: object, address: object, size: int) -> None:
    link.issue([(function, (address, size, library.BYTE, 1 - link.team.rank))], None)
