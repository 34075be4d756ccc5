"""Sends and receives of CPU tensors."""

import random
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import RanksTestCase, on_ranks

MORE_THAN_THE_FIFOS_HOLD = 2 << 20


def full(value, count=4):
    return torch.full((count,), float(value))


class Messages(RanksTestCase):
    def pass_round_the_ring(self):
        ahead, behind = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        received = full(-1, MORE_THAN_THE_FIFOS_HOLD)
        sending = dist.isend(full(self.rank, len(received)), ahead)
        dist.barrier()
        receiving = dist.irecv(received, behind)
        sending.wait()
        receiving.wait()
        self.assertTrue(sending.is_completed() and receiving.is_completed())
        self.assertSame(received, full(behind, len(received)))

    @on_ranks(2, 3)
    def test_all_ranks_may_send_much_before_they_receive(self):
        self.pass_round_the_ring()

    @on_ranks(3, ranks_per_host=1)
    def test_between_hosts(self):
        self.pass_round_the_ring()

    @on_ranks(3)
    def test_tags_match_in_any_order_and_equal_tags_in_order(self):
        def messages(sender, receiver):
            draw = random.Random(sender * 10 + receiver)
            sizes = [0, 1, 7, 1000, 200_000]
            return [(draw.randrange(4), full(n, draw.choice(sizes))) for n in range(30)]

        works, received, expected = [], [], []
        for peer in range(self.size):
            works += [
                dist.isend(tensor, peer, tag=tag) for tag, tensor in messages(self.rank, peer)
            ]
        for peer in range(self.size):
            for tag, tensor in sorted(messages(peer, self.rank), key=lambda message: -message[0]):
                expected.append(tensor)
                received.append(torch.full_like(tensor, -1))
                works.append(dist.irecv(received[-1], peer, tag=tag))
                if tag % 2:
                    works[-1].wait()
        for work in works:
            work.wait()
        self.assertSame(received, expected)

    @on_ranks(4, ranks_per_host=2)
    def test_any_source_while_senders_come_and_go(self):
        """Rank 3 never sends, and leaves first."""
        if self.rank == 0:
            sources = []
            for _ in range(4):
                tensor = full(-1)
                sources.append(dist.recv(tensor))
                self.assertSame(tensor, full(sources[-1]))
                self.publish(f"received{len(sources)}")
            self.assertEqual(sources, [1, 1, 2, 2])
        elif self.rank < 3:
            if self.rank == 2:
                self.await_file("received2")
                self.await_file("left")
                time.sleep(1.2)  # longer than the library takes to report a rank that has gone
            for _ in range(2):
                dist.send(full(self.rank), 0)
            dist.destroy_process_group()
            self.publish("left")

    @on_ranks(2)
    def test_a_message_outlives_its_senders_group(self):
        for number in range(2):
            if self.rank == 0:
                dist.send(full(number), 1)
            else:
                tensor = full(-1)
                dist.recv(tensor, 0)
                self.assertSame(tensor, full(number))
                self.await_file("left")
        dist.destroy_process_group()
        self.publish("left")

    @on_ranks(3)
    def test_batches_match_lone_messages(self):
        received = [torch.zeros(4, 2)[:, 0] for _ in range(self.size)]
        ops = [dist.P2POp(dist.isend, full(self.rank), peer) for peer in range(self.size)]
        ops += [dist.P2POp(dist.irecv, tensor, peer) for peer, tensor in enumerate(received)]
        if self.rank == 0:
            works = [op.op(op.tensor, op.peer) for op in ops]
        elif self.rank == 1:
            works = dist.batch_isend_irecv(ops)
        else:
            with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
                for op in ops:
                    op.op(op.tensor, op.peer)
            works = manager.works
        for work in works:
            work.get_future().wait()
        self.assertSame(received, [full(peer) for peer in range(self.size)])

    @on_ranks(2)
    def test_sizes_may_differ_if_the_message_fits(self):
        if self.rank == 0:
            for count in [2, 8, 4]:
                dist.send(full(count, count), 1)
            return dist.send_object_list(["last"], 1)
        tensor = torch.zeros(4, 2)[:, 0]
        dist.recv(tensor, 0)
        self.assertSame(tensor, torch.tensor([2.0, 2, 0, 0]))
        with self.assertRaisesRegex(dist.DistBackendError, "rank 0 sent 32 bytes.* room for 16"):
            dist.recv(tensor, 0)
        dist.recv(tensor, 0)
        self.assertSame(tensor, full(4))
        objects = [None]
        self.assertEqual((dist.recv_object_list(objects, 0), objects), (0, ["last"]))

    @on_ranks(2)
    def test_a_receive_that_timed_out_takes_no_message(self):
        first, second = full(-1), full(-1)
        if self.rank == 1:
            with self.assertRaisesRegex(dist.DistBackendError, "rank 0 has not sent .* tag 5"):
                dist.irecv(first, 0, tag=5).wait(timedelta(milliseconds=50))
        dist.barrier()
        if self.rank == 0:
            return dist.send(full(7), 1, tag=5)
        dist.recv(second, 0, tag=5)
        self.assertSame([first, second], [full(-1), full(7)])

    @on_ranks(2, joined=False)
    def test_a_first_message_goes_on_while_its_rank_waits_on_the_store(self):
        if self.rank == 0:
            store = dist.TCPStore("127.0.0.1", 0, is_master=True)
            self.publish(f"port{store.port}")
            self.publish("listening")
        else:
            self.await_file("listening")
            store = dist.TCPStore("127.0.0.1", int(next(self.folder.glob("port*")).name[4:]))
        dist.init_process_group("lockstep", store=store, rank=self.rank, world_size=2)
        if self.rank == 0:
            time.sleep(0.05)
            dist.send(full(1), 1)
            store.set("sent", "")
        else:
            work = dist.irecv(full(-1), 0)
            store.wait(["sent"], timedelta(seconds=60))
            work.wait()
            self.assertSame(work.result(), [full(1)])
        dist.barrier()

    @on_ranks(2)
    def test_destroying_the_group_ends_unmatched_messages(self):
        other = dist.new_group()
        work = dist.irecv(full(0), 0, other) if self.rank else dist.isend(full(0), 1)
        dist.destroy_process_group()
        self.assertRaisesRegex(dist.DistBackendError, "destroyed", work.wait)
