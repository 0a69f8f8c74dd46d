"""Incremental checkpoints of sharded layers, plain and keyed, which any number of ranks restore and follow."""

import itertools

import pytest
import torch
import torch.distributed as dist
from support.checkpoints import failing_at, files_read, sizes
from torch_front.sharded.cluster import on_ranks, run
from torch_front.sharded.models import parallel, place

import rowkit.torch as rkt

ROWS, BATCH = 3001, 24


class Model(torch.nn.Module):
    """Its sums are exact, so that it trains to the same bits on 1, 2 or 4 ranks."""

    def __init__(self, seed=0, sharded=True):
        super().__init__()
        self.items = rkt.ShardedEmbedding(ROWS, 16, seed=seed) if sharded else torch.nn.Embedding(ROWS, 16)
        self.few = rkt.ShardedEmbedding(2, 16, seed=seed) if sharded else torch.nn.Embedding(2, 16)
        self.users = rkt.KeyedEmbedding(16, sharded=sharded, min_count=2, max_rows=25, max_age=5)
        self.bias = torch.nn.Parameter(torch.full((16,), float(seed)))

    def forward(self, ids):
        return (self.items(ids) + self.few(ids % 2) + self.users(ids % 70 << 56) + self.bias).sum()


def start(folder, seed=0):
    model = Model(seed)
    optimizer = rkt.optim.Adam(model.parameters(), lr=0.1 + seed)
    wrapped = parallel(model)
    return model, optimizer, wrapped, rkt.Checkpoints(folder, wrapped, optimizer)


def step(wrapped, optimizer, number):
    rank, size = place()
    optimizer.zero_grad()
    (
        wrapped(torch.randint(ROWS, (BATCH,), generator=torch.Generator().manual_seed(number))[rank::size]) * size
    ).backward()
    optimizer.step()


def contents(model):
    """All ranks' rows, keys, ages and counts."""
    own = {name: each.tolist() for name, each in model.users.table.state_dict().items()}
    parts = [own] * place()[1]
    if model.users.weight.ranks is not None:
        dist.all_gather_object(parts, own)
    else:
        parts = [own]
    keyed = [
        sorted(itertools.chain(*(zip(*(part[name] for name in names), strict=True) for part in parts)))
        for names in (("keys", "rows", "ages"), ("waiting_keys", "waiting_counts", "waiting_ages"))
    ]
    tables = [getattr(layer, "full_weight", layer.weight.detach)() for layer in (model.items, model.few)]
    return [*keyed, *(each.tolist() for each in (*tables, model.bias))]


def go_on(folder, end):
    """Resumes, and trains and saves until step `end`. Gives the contents, and the bytes that each save added."""
    model, optimizer, wrapped, checkpoints = start(folder, seed=int(folder.exists()))
    added = []
    with checkpoints:
        for number in range(int((checkpoints.restore() or {"next": 0})["next"]), end):
            step(wrapped, optimizer, number)
            checkpoints.save({"next": str(number + 1)})
            added.append(sum(size for name, size in sizes(folder).items() if f".{number + 1:06}-" in name))
            if dist.is_initialized():
                dist.barrier()
    return contents(model), added


def test_a_job_goes_on_with_the_same_bits_on_any_number_of_ranks(tmp_path):
    folder, end, last_size = tmp_path / "job", 0, None
    for size in (2, 2, 4, 4, 1, 2):
        end += 3
        got, (first, *later) = run(size, go_on, folder=folder, end=end)[0]
        assert got == go_on(tmp_path / "alone", end)[0]
        assert max(later) < 40_000
        assert first < 40_000 if size == last_size else first > ROWS * 16 * 12
        last_size = size
    assert got[0] and got[1]


def follow(folder):
    model, optimizer, wrapped, writer = start(folder)
    pair = dist.new_group([0, 1])
    rank, readers = dist.get_rank(), [Model(1), Model(1, sharded=False)]
    if rank < 2:
        readers.append(on_two := Model(1, sharded=False))
        on_two.users = rkt.KeyedEmbedding(16, sharded=True, group=pair)
    followers = [rkt.Checkpoints(folder, each) for each in readers]
    for number in range(9):
        step(wrapped, optimizer, number)
        if number == 4 and rank == 1:
            model.users.table.load_state_dict(model.users.table.state_dict())
        writer.save()
        for follower in followers if number != 2 else ():
            files = files_read(follower.refresh)
            assert number in (0, 4) or not any("full" in name for name in files)
        wanted = contents(model)
        assert number == 2 or [contents(each) for each in readers[:2]] == [wanted] * 2
        if rank < 2 and number != 2:
            own = [entry for entry in wanted[0] if on_two.users.owns(torch.tensor(entry[0]))]
            held = on_two.users.table.state_dict()
            assert list(zip(*(held[name].tolist() for name in ("keys", "rows", "ages")), strict=True)) == own
        if number == 6:
            writer.compact()
            assert len(sizes(folder)) == 1 + 3
        dist.barrier()


def test_readers_on_any_number_of_ranks_follow_the_changes(tmp_path):
    assert run(3, follow, folder=tmp_path) == [None] * 3


def compact(folder):
    rkt.Checkpoints(folder, Model()).compact()


def test_other_ranks_than_those_that_saved_can_compact(tmp_path):
    wanted = run(3, go_on, folder=(folder := tmp_path / "job"), end=3)[0][0]
    run(2, compact, folder=folder)
    assert len(sizes(folder)) == 1 + 3
    assert go_on(folder, 3)[0] == wanted


@on_ranks(2)
def test_a_key_that_was_put_on_the_wrong_rank_does_not_replace_its_owners_row(tmp_path):
    layer, keys = rkt.KeyedEmbedding(1, sharded=True), torch.arange(8)
    layer.table.put(keys, torch.full((8, 1), float(dist.get_rank())))
    rkt.Checkpoints(tmp_path, layer).save()
    rkt.Checkpoints(tmp_path, whole := rkt.KeyedEmbedding(1)).restore()
    assert whole(keys).tolist() == layer(keys).tolist()


@on_ranks(2)
@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_hundredth_of_a_sharded_table_of_one_float16_takes_under_a_fiftieth(tmp_path, is_keyed):
    def make():
        if is_keyed:
            return rkt.KeyedEmbedding(1, sharded=True, dtype=torch.float16)
        return rkt.ShardedEmbedding(len(ids), 1, dtype=torch.float16, seed=0)

    def write(chosen, value):
        if is_keyed:
            own = chosen[layer.owns(chosen)]
            layer.table.put(own, torch.full((len(own), 1), value))
        else:
            first = dist.get_rank() * len(layer.weight)
            layer.weight.data[chosen[(chosen >= first) & (chosen < first + len(layer.weight))] - first] = value

    def save(number):
        writer.save()
        return sum(size for name, size in sizes(tmp_path).items() if f".{number:06}-" in name)

    ids = torch.arange(1_000_000)
    layer, served = make(), make()
    writer, reader = rkt.Checkpoints(tmp_path, layer), rkt.Checkpoints(tmp_path, served)
    write(ids, 0.0)
    full = save(1)
    for number, chosen in enumerate([ids[99::100], ids[-10_000:]], 2):
        write(chosen, float(number))
        assert 0.01 * full < save(number) < 0.018 * full
        reader.refresh()
        assert torch.equal(served(ids[::9]), layer(ids[::9]))


def full_disk():
    raise OSError(28, "No space left on device")


@on_ranks(2)
def test_a_full_disk_on_either_rank_fails_on_both_and_leaves_a_whole_save(tmp_path):
    layer, other = (rkt.ShardedEmbedding(600, 16, seed=seed) for seed in (0, 1))
    writer, reader, number = rkt.Checkpoints(tmp_path, layer), rkt.Checkpoints(tmp_path, other), 0

    def save():
        layer.weight.data[0] = number
        writer.save({"number": str(number)})

    save()
    for victim, call in itertools.product(range(2), (save, writer.compact)):
        for point in itertools.count(0, 3):
            number += 1
            save()
            before, number, has_failed = number, number + (call is save), False
            with failing_at(point if dist.get_rank() == victim else -1, full_disk) as passed:
                try:
                    call()
                except OSError:
                    has_failed = True
            outcomes = [None] * 2
            dist.all_gather_object(outcomes, (has_failed, len(passed)))
            saved = int(reader.refresh()["number"])
            assert saved == other.weight[0, 0] and (saved == number or (has_failed and saved == before))
            assert outcomes[0][0] == outcomes[1][0]
            writer.compact()
            if outcomes[victim][1] <= point:
                break
        assert point > 8


@on_ranks(2)
def test_refusals_reach_every_rank(tmp_path):
    first, second = (rkt.Checkpoints(tmp_path, rkt.ShardedEmbedding(600, 16, seed=1)) for _ in range(2))
    first.save()
    with pytest.raises(TypeError, match="metadata"):
        first.save({"step": dist.get_rank() or "0"})
    with pytest.raises(OSError, match="another save"):
        second.save()
    first.close()
    with pytest.raises(OSError, match="has not restored"):
        second.save()
    if dist.get_rank() == 0:
        next(tmp_path.glob("rank-00001-*")).unlink()
    dist.barrier()
    with pytest.raises(ValueError, match=r"rank-00001-.*missing"):
        second.restore()


@on_ranks(2)
def test_without_sharded_layers_one_rank_saves_alone(tmp_path):
    wrapped = parallel(torch.nn.Linear(2, 2))
    if dist.get_rank() == 0:
        rkt.Checkpoints(tmp_path, wrapped).save()
    dist.barrier()
    rkt.Checkpoints(tmp_path, other := torch.nn.Linear(2, 2)).restore()
    assert torch.equal(other.weight, wrapped.module.weight)
