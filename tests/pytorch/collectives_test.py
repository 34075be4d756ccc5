"""Every collective, against results that each rank works out for itself."""

import functools
import itertools
import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import RanksTestCase, on_ranks
from torch.distributed import ReduceOp
from torch.utils._python_dispatch import TorchDispatchMode

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TINY_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz]
COMPLEX = [torch.complex64, torch.complex128]
ORDERED = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def values(rank, *shape, dtype=torch.float32, below=4):
    """Small whole numbers, so that sums and products are exact in every order."""
    generator = torch.Generator().manual_seed(rank)
    drawn = torch.randint(below, (*shape, 2), generator=generator).double()
    return (torch.view_as_complex(drawn) if dtype.is_complex else drawn[..., 0]).to(dtype).clone()


def strided(tensor):
    """The same values, with gaps between them."""
    spread = tensor.new_zeros(*tensor.shape, 2)[..., 0]
    return spread.copy_(tensor)


def finish(work):
    if work is not None:
        work.wait()


class Reductions(RanksTestCase):
    def check(self, op, fold, dtype, layout=torch.clone, async_op=False, rows=2):
        """All four ways to reduce."""
        terms = [values(rank, self.size * rows, 5, dtype=dtype) for rank in range(self.size)]
        expected = fold(terms)
        own = terms[self.rank]
        own_block = expected.unflatten(0, (self.size, rows))[self.rank]

        tensor = layout(own)
        finish(dist.all_reduce(tensor, op, async_op=async_op))
        self.assertSame(tensor, expected)

        tensor = layout(own)
        finish(dist.reduce(tensor, self.size - 1, op, async_op=async_op))
        self.assertSame(tensor, expected if self.rank == self.size - 1 else own)

        tensor, block = layout(own), layout(torch.zeros_like(own_block))
        finish(dist.reduce_scatter_single(block, tensor, op, async_op=async_op))
        self.assertSame((block, tensor), (own_block, own))

        block = layout(torch.zeros_like(own_block))
        blocks = list(tensor.unflatten(0, (self.size, rows)))
        finish(dist.reduce_scatter(block, blocks, op, async_op=async_op))
        self.assertSame(block, own_block)

    def check_in_every_way(self, op, fold, dtype):
        for layout, async_op in itertools.product([torch.clone, strided], [False, True]):
            self.check(op, fold, dtype, layout, async_op)

    @on_ranks(1, 3)
    def test_every_type_and_operator(self):
        for dtype in INTEGERS + FLOATS + [torch.bool]:
            for op, join in (ORDERED if dtype in FLOATS else ORDERED | BITWISE).items():
                self.check_in_every_way(op, functools.partial(functools.reduce, join), dtype)
        for dtype in COMPLEX:
            self.check_in_every_way(ReduceOp.SUM, sum, dtype)

    @on_ranks(2)
    def test_averages_and_premultiplied_sums(self):
        for dtype in FLOATS + COMPLEX:
            self.check_in_every_way(ReduceOp.AVG, lambda terms: sum(terms) / 2, dtype)
            for factor in [0.25, torch.tensor([0.25])]:
                self.check(ReduceOp.PREMUL_SUM(factor), lambda terms: sum(terms) / 4, dtype)
        self.check(ReduceOp.AVG, lambda terms: sum(terms) // 2, torch.int64)

    @on_ranks(2)
    def test_eight_bit_floats(self):
        for dtype in TINY_FLOATS:
            self.check(ReduceOp.SUM, lambda terms: sum(t.float() for t in terms).to(dtype), dtype)

    @on_ranks(2)
    def test_empty_and_large_tensors(self):
        for rows, async_op in itertools.product([0, 300_001], [False, True]):
            self.check(ReduceOp.SUM, sum, torch.float32, async_op=async_op, rows=rows)
        self.check(ReduceOp.BXOR, lambda terms: terms[0], torch.int32, rows=0)

    @on_ranks(4, ranks_per_host=2)
    def test_between_hosts(self):
        self.check_in_every_way(ReduceOp.SUM, sum, torch.bfloat16)
        self.check(ReduceOp.SUM, sum, torch.float32, async_op=True, rows=50_000)

    @on_ranks(3)
    def test_uneven_reduce_scatter(self):
        block = torch.empty(self.rank)
        dist.reduce_scatter(block, [values(self.rank, count) for count in range(self.size)])
        self.assertSame(block, sum(values(rank, self.rank) for rank in range(self.size)))

    @on_ranks(3)
    def test_sparse_all_reduce(self):
        terms = [values(rank, 6, 2) * (values(rank, 6, 1) < rank) for rank in range(self.size)]
        for async_op in [False, True]:
            tensor = terms[self.rank].to_sparse(1)
            finish(dist.all_reduce(tensor, async_op=async_op))
            self.assertSame(tensor.to_dense(), sum(terms))

    @on_ranks(2)
    def test_parameters_and_inference_tensors_are_staged_too(self):
        with torch.inference_mode():
            inference_tensor = torch.ones(3, 2).t()
        for tensor in [torch.nn.Parameter(torch.ones(3, 2).t()), inference_tensor]:
            with torch.inference_mode(tensor.is_inference()):
                future = dist.all_reduce(tensor, async_op=True).get_future()
            future.wait()
            self.assertSame(tensor.detach(), torch.full((2, 3), 2.0))


class Moves(RanksTestCase):
    def check(self, dtype, layout, async_op, count=3):
        ranks, root = range(self.size), self.size - 1
        # Rank i has table[i][j] for rank j.
        table = [values(rank, self.size, count, 2, dtype=dtype, below=100) for rank in ranks]
        firsts = torch.stack([row[0] for row in table])
        for_us = torch.stack([row[self.rank] for row in table])
        own, is_root = layout(table[self.rank]), self.rank == root

        def expect(expected, call):
            output = layout(torch.zeros_like(expected))
            finish(call(output))
            self.assertSame(output, expected)

        mode = {"async_op": async_op}
        expect(firsts, lambda out: dist.all_gather_single(out, own[0], **mode))
        expect(firsts, lambda out: dist.all_gather(list(out), own[0], **mode))
        expect(for_us, lambda out: dist.all_to_all(list(out), list(own), **mode))
        if layout is not strided:
            expect(for_us, lambda out: dist.all_to_all_single(out, own, **mode))
            expect(for_us, lambda out: dist.all_to_all_single(out.copy_(own), out, **mode))
        expect(table[root], lambda out: dist.broadcast(out.copy_(own), root, **mode))
        inputs = list(own) if is_root else None
        expect(for_us[root], lambda out: dist.scatter(out, inputs, root, **mode))
        if is_root:
            expect(firsts, lambda out: dist.gather(own[0], list(out), root, **mode))
            expect(firsts, lambda out: dist.gather_single(own[0], out, root, **mode))
        else:
            finish(dist.gather(own[0], None, root, **mode))
            finish(dist.gather_single(own[0], None, root, **mode))

    @on_ranks(1, 3)
    def test_every_type(self):
        for dtype in INTEGERS + FLOATS + TINY_FLOATS + COMPLEX + [torch.bool]:
            for layout, async_op in itertools.product([torch.clone, strided], [False, True]):
                self.check(dtype, layout, async_op)

    @on_ranks(2)
    def test_empty_and_large_tensors(self):
        for count, async_op in itertools.product([0, 300_001], [False, True]):
            self.check(torch.float32, torch.clone, async_op, count)

    @on_ranks(4, ranks_per_host=2)
    def test_between_hosts(self):
        self.check(torch.int16, torch.clone, True, 50_000)

    @on_ranks(3)
    def test_uneven_parts(self):
        ranks = range(self.size)

        def part(sender, receiver):
            return values(sender * 10 + receiver, (sender + 2 * receiver) % 4, 2, dtype=torch.int16)

        sent = [part(self.rank, peer) for peer in ranks]
        expected = [part(peer, self.rank) for peer in ranks]
        output = torch.zeros_like(torch.cat(expected))
        dist.all_to_all_single(output, torch.cat(sent), [*map(len, expected)], [*map(len, sent)])
        self.assertSame(output, torch.cat(expected))

        outputs = [torch.zeros_like(tensor) for tensor in expected]
        dist.all_to_all(outputs, sent)
        self.assertSame(outputs, expected)

        outputs = [torch.zeros_like(part(peer, 0)) for peer in ranks]
        dist.all_gather(outputs, sent[0])
        self.assertSame(outputs, [part(peer, 0) for peer in ranks])

    @on_ranks(3)
    def test_objects(self):
        objects = [{"rank": "x" * 100 * rank} for rank in range(self.size)]
        gathered = [None] * self.size
        dist.all_gather_object(gathered, objects[self.rank])
        self.assertEqual(gathered, objects)

        gathered = [None] * self.size if self.rank == 1 else None
        dist.gather_object(objects[self.rank], gathered, dst=1)
        self.assertEqual(gathered, objects if self.rank == 1 else None)

        received = [objects[self.rank]]
        dist.broadcast_object_list(received, src=2)
        self.assertEqual(received, [objects[2]])
        dist.scatter_object_list(received, objects if self.rank == 0 else None)
        self.assertEqual(received, [objects[self.rank]])


class OtherForms(RanksTestCase):
    @on_ranks(2)
    def test_coalesced(self):
        warnings.simplefilter("ignore", FutureWarning)
        counts = range(0, 400, 4)
        terms = [[values(rank, count) for count in counts] for rank in range(2)]
        own, sums = terms[self.rank], [a + b for a, b in zip(*terms)]

        tensors = [tensor.clone() for tensor in own]
        self.assertSame(dist.all_reduce_coalesced(tensors, async_op=True).wait(), sums)

        gathered = [[torch.zeros(count) for count in counts] for _ in range(2)]
        dist.all_gather_coalesced(gathered, own)
        self.assertSame(gathered, terms)

        for device in [None, torch.device("cpu")]:
            wholes = [torch.zeros(2 * count) for count in counts]
            with dist._coalescing_manager(device=device):
                for whole, tensor in zip(wholes, own):
                    dist.all_gather_single(whole, tensor)
            self.assertSame(wholes, [torch.cat(pair) for pair in zip(*terms)])

            halves = [torch.zeros(count // 2) for count in counts]
            with dist._coalescing_manager(device=device, async_ops=True) as manager:
                for half, tensor in zip(halves, own):
                    dist.reduce_scatter_single(half, tensor)
            manager.wait()
            self.assertSame(halves, [total.view(2, -1)[self.rank] for total in sums])

    @on_ranks(2)
    def test_functional(self):
        group = dist.group.WORLD
        terms = [values(rank, 4, 3) for rank in range(2)]
        own = terms[self.rank]
        self.assertSame(functional.all_reduce(own, "avg", group).wait(), sum(terms) / 2)
        self.assertSame(functional.broadcast(own, 1, group).wait(), terms[1])
        self.assertSame(functional.all_gather_single(own, 0, group).wait(), torch.cat(terms))
        scattered = functional.reduce_scatter_single(own, "sum", 0, group)
        self.assertSame(scattered.wait(), sum(terms).chunk(2)[self.rank])
        exchanged = functional.all_to_all_single(own, None, None, group)
        self.assertSame(exchanged.wait(), torch.cat([term.chunk(2)[self.rank] for term in terms]))

        pending = functional.all_reduce(own, "sum", group)
        dist.all_reduce(pending)
        self.assertSame(pending + 0, 2 * sum(terms))

    @on_ranks(2)
    def test_dispatch_modes_see_the_calls(self):
        seen = []

        class Watching(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                seen.append(function)
                return function(*args, **(kwargs or {}))

        tensor = torch.ones(2)
        with Watching():
            dist.all_reduce(tensor)
        self.assertIn(torch.ops.c10d.allreduce_.default, seen)
        self.assertSame(tensor, torch.full((2,), 2.0))

    @on_ranks(2)
    def test_a_bad_call_is_refused_and_the_group_goes_on(self):
        one, two = torch.ones(1), torch.ones(2)
        for message, call in {
            "BAND with torch.float32": lambda: dist.all_reduce(one, ReduceOp.BAND),
            "AVG with torch.bool": lambda: dist.all_reduce(one.bool(), ReduceOp.AVG),
            "MAX with torch.complex64": lambda: dist.reduce(one.cfloat(), 0, ReduceOp.MAX),
            "PREMUL_SUM with torch.int32": lambda: dist.all_reduce(
                one.int(), ReduceOp.PREMUL_SUM(2.0)
            ),
            "expected 2 x 2 elements": lambda: dist.all_gather_single(two, two),
            "one type": lambda: dist.reduce_scatter_single(one.int(), two),
            "each of 2 ranks": lambda: dist.all_gather([one], one),
            "must be contiguous": lambda: dist.all_to_all_single(two, strided(two)),
            "do not divide equally": lambda: dist.all_to_all_single(one, one),
            r"\[2, 1\] do not divide 2": lambda: dist.all_to_all_single(two, two, [2, 1], [1, 1]),
            "invalid rank 2": lambda: dist.group.WORLD.broadcast(one, 2),
            "one tensor for each process": lambda: dist.group.WORLD.allreduce([one, one]),
        }.items():
            self.assertRaisesRegex((ValueError, TypeError), message, call)
        dist.all_reduce(one)
        self.assertEqual(one.item(), 2)
