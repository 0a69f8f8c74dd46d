"""One configuration of each update rule, for tests that hold for them all."""

from typing import NamedTuple

import pytest

import rowkit as rk


class Recipe(NamedTuple):
    name: str
    options: dict

    def __call__(self, params, lr=0.1, **changes):
        return getattr(rk.optim, self.name)(params, lr, **self.options | changes)


RECIPES = {
    "sgd": Recipe("SGD", {}),
    "momentum": Recipe("SGD", {"momentum": 0.9}),
    "adagrad": Recipe("Adagrad", {}),
    "rowwise": Recipe("Adagrad", {"rowwise": True}),
    "adam": Recipe("Adam", {}),
    "ftrl": Recipe("FTRL", {"l1": 0.3, "l2": 0.2}),
    "proximal": Recipe("ProximalAdagrad", {"l1": 0.3, "l2": 0.2}),
    # The second moment decays fast, so that it is soon below its maximum.
    "amsgrad": Recipe("Adam", {"amsgrad": True, "betas": (0.9, 0.5)}),
}
every_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)


def states_of(optimizer):
    """Copies of the states that go with the parameters."""
    return [state for key, state in optimizer.state_dict().items() if "." in key]


def snapshot(params, optimizer):
    """Copies of all that a step may change."""
    return [param.copy() for param in params] + list(optimizer.state_dict().values())
