"""One MindSpore program under `Model.train`, on rowkit's front and on MindSpore itself."""

import rowkit.mindspore
from bench.case import Case, Request, start
from bench.data import Source
from bench.libraries import ROWKIT
from bench.outside import MINDSPORE

# Of the loss after two epochs. Adam magnifies the rounding of gradients that are near zero.
TOLERANCE = 0.01


def case(source: Source, num_ids: int, batch_size: int, num_steps: int) -> Case:
    """Both sides start from the same weights, and MindSpore's loss must be rowkit's."""
    rowkit.mindspore.install()
    from bench.outside import click_model

    epochs = [click_model.generate_epoch(num_steps * batch_size, num_ids)]
    ours = click_model.spell(ROWKIT, num_ids, batch_size)
    expected = start(ours, epochs)[1]
    request = Request(MINDSPORE, "wide_and_deep", (num_ids, batch_size))
    return Case(epochs, ours, [], lambda loss: bool(abs(loss - expected) <= TOLERANCE * expected), requests=[request])
