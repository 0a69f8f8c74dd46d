"""What a step on a GPU may assume of a gradient. The layers ask for it only there, so these tests ask by hand."""

import pytest
import torch

import rowkit.torch as rt
from rowkit.torch import _features
from rowkit.torch._coalesced import remember_coalesced, update_options

# For two gradients, of which the second needs no sort.
UNCHECKED, CHECKED = {"coalesced": [True, True], "bounds": "clip"}, {"coalesced": [True, True], "bounds": "raise"}
SORTED = {"coalesced": [False, True], "bounds": "raise"}


class Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx, option, table):
        return table.sum()

    @staticmethod
    def backward(ctx, dout):
        gradient = torch.sparse_coo_tensor([[0, 2]], torch.ones(2, 1), (3, 1), is_coalesced=True, check_invariants=True)
        remember_coalesced([gradient, None])
        return None, gradient


def options_after(program):
    table = torch.zeros(3, 1, requires_grad=True)
    program(table, lambda: Rows.apply("option", table))
    return update_options([table.grad, torch.zeros(2)])


def edit_in_a_hook(table, loss):
    table.register_post_accumulate_grad_hook(lambda table: table.grad._indices().zero_().tolist().clear())
    loss().backward()


def rebuild(table, loss):
    loss().backward()
    table.grad = torch.sparse_coo_tensor(
        table.grad._indices().zero_(), table.grad._values(), (3, 1), check_invariants=True
    )


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda table, loss: loss().backward(), UNCHECKED),
        (lambda table, loss: (loss().backward(), table.grad._values().mul_(2)), CHECKED),
        (
            lambda table, loss: (
                loss() + torch.nn.functional.embedding(torch.tensor([1, 1]), table, sparse=True).sum()
            ).backward(),
            SORTED,
        ),
        (edit_in_a_hook, SORTED),
        (rebuild, SORTED),
    ],
)
def test_only_a_gradient_that_is_as_it_was_made_goes_unchecked(program, expected):
    assert options_after(program) == expected


def test_a_coalesced_gradient_is_not_sorted_for_the_sake_of_another():
    repeated = torch.sparse_coo_tensor([[1, 1]], torch.ones(2, 1), (3, 1), check_invariants=True)
    assert update_options([repeated, repeated.coalesce()]) == SORTED


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: torch.compile(model, backend="aot_eager")])
def test_a_collections_gradients_go_unchecked_on_every_step(monkeypatch, wrap):
    def as_on_a_gpu(*arguments, find=_features._table_gradients):
        gradients = find(*arguments)
        remember_coalesced(gradients)
        return gradients

    monkeypatch.setattr(_features, "_table_gradients", as_on_a_gpu)
    collection = rt.EmbeddingCollection({name: torch.nn.Embedding(9, 2, sparse=True) for name in "ab"})
    model = wrap(collection)
    for _ in range(3):
        collection.zero_grad()
        model(torch.randint(9, (20, 2))).square().sum().backward()
        assert update_options([param.grad for param in collection.parameters()]) == UNCHECKED
