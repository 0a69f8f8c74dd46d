"""Trains a small click model in PyTorch, with its table sharded over the ranks, and prints its test loss and AUC.

    python examples/torch_recommender.py                                      on generated data
    python examples/torch_recommender.py clicks.csv --label clicked
    torchrun --nproc-per-node 2 examples/torch_recommender.py clicks.csv --checkpoint model/

The file has a header. The label's column holds 0 or 1, and every other column is a category, or several joined by "|":

    clicked,user,ad,keywords
    1,u17,a903,shoes|running

Each cell is a bag of hashed ids, and an empty cell is an empty bag. An MLP scores the bags of a row. A tenth of the
rows is held out for the test. Commas, semicolons or tabs may separate the columns.
"""

import argparse
import csv
import io
import os
import re
import sys
import unicodedata
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

import rowkit.torch as rkt

NUM_ROWS = 2**18
WIDTH = 16
HIDDEN = 64
BATCH_SIZE = 256
LEARNING_RATE = 0.05
MIN_EXAMPLES = 10

LABEL_NAMES = ("label", "click", "clicked")
LABEL_WORDS = {"false": "0", "no": "0", "true": "1", "yes": "1"}
MAX_TITLE_LINES = 20


class DataError(Exception):
    """The file is not a table of clicks. The message says why, in one line."""


@dataclass(frozen=True)
class Clicks:
    """`bags[i][j]` has the ids in column `j` of example `i`."""

    columns: list[str]
    bags: list[list[list[int]]]
    labels: list[float]

    def batch(self, examples: NDArray[np.int64]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The ids, offsets and labels of some examples, or of none."""
        bags = [bag for example in examples for bag in self.bags[example]]
        ids = torch.tensor([row for bag in bags for row in bag], dtype=torch.int64)
        offsets = torch.tensor([0, *map(len, bags)]).cumsum(0)[:-1]
        return ids, offsets, torch.tensor([self.labels[example] for example in examples])


class ClickModel(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, num_columns: int) -> None:
        super().__init__()
        self.num_inputs = num_columns * WIDTH
        self.table = rkt.ShardedEmbeddingBag(NUM_ROWS, WIDTH, mode="mean")
        with torch.no_grad():
            self.table.weight *= 0.01  # so that a category never seen in training says almost nothing
        self.mlp = torch.nn.Sequential(
            torch.nn.Linear(self.num_inputs, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 1)
        )

    def forward(self, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return self.mlp(self.table(ids, offsets).reshape(-1, self.num_inputs)).squeeze(1)


def train(
    model: ClickModel, optimizer: torch.optim.Optimizer, clicks: Clicks, examples: NDArray[np.int64], epochs: int
) -> None:
    """Each rank takes its share of every batch, so the number of ranks does not change what is learnt."""
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    parallel = DistributedDataParallel(rkt.exclude_sharded_from_ddp(model)) if size > 1 else model
    rng = np.random.default_rng(0)
    total = epochs * len(examples)
    with tqdm(total=total, desc="Training", unit=" examples", unit_scale=True, disable=rank > 0) as progress:
        for _ in range(epochs):
            order = rng.permutation(examples)
            for start in range(0, len(order), BATCH_SIZE):
                batch = order[start : start + BATCH_SIZE]
                ids, offsets, labels = clicks.batch(batch[rank::size])
                # Gradients are averaged over ranks, so this gives the batch's mean even if the shares are uneven.
                loss = binary_cross_entropy_with_logits(parallel(ids, offsets), labels, reduction="sum")
                optimizer.zero_grad()
                (loss * size / len(batch)).backward()
                optimizer.step()
                progress.update(len(batch))


def evaluate(model: ClickModel, clicks: Clicks, examples: NDArray[np.int64]) -> str:
    """The log loss and the AUC. Every rank must call it, since each holds a part of the table."""
    ids, offsets, labels = clicks.batch(examples)
    with torch.no_grad():
        scores = model(ids, offsets)
    summary = f"Test log loss {binary_cross_entropy_with_logits(scores, labels):.3f}"
    clicked, ignored = scores[labels == 1], scores[labels == 0].sort().values
    if not len(clicked) or not len(ignored):
        return f"{summary}; no AUC, since the test examples all have one label"
    # The share of pairs that are ranked rightly, with a tie counting half.
    below = torch.searchsorted(ignored, clicked) + torch.searchsorted(ignored, clicked, right=True)
    return f"{summary}, AUC {below.sum() / (2 * len(clicked) * len(ignored)):.3f}"


def hashed(column: str, cell: str) -> list[int]:
    """The table's rows for the categories in a cell. Python's own hash() would differ from rank to rank."""
    # pandas writes the id 7 as 7.0 if its column has a missing value.
    categories = [re.sub(r"^(-?\d+)\.0+$", r"\1", part.strip()) for part in cell.split("|") if part.strip()]
    return [zlib.crc32(f"{column}={category}".encode()) % NUM_ROWS for category in categories]


def generate(count: int = 20_000) -> Clicks:
    """Clicks whose log odds are the sum of hidden scores of the user, the ad and its keywords."""
    rng = np.random.default_rng(0)
    columns, scores = ["user", "ad", "keywords"], rng.normal(size=(3, 200))
    bags, labels = [], []
    for _ in range(count):
        cells = [rng.integers(200, size=length) for length in (1, 1, rng.integers(4))]
        odds = np.exp(sum(score[cell].sum() for score, cell in zip(scores, cells, strict=True)))
        bags.append([hashed(column, "|".join(map(str, cell))) for column, cell in zip(columns, cells, strict=True)])
        labels.append(float(rng.random() < odds / (1 + odds)))
    return Clicks(columns, bags, labels)


def read_rows(path: Path, encoding: str, label_names: tuple[str, ...]) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers, from the first that names the label's column."""
    try:
        text = unicodedata.normalize("NFKC", path.read_text(encoding))
    except OSError as error:
        raise DataError(error.strerror) from None
    except UnicodeError:
        raise DataError(f"not {encoding.removesuffix('-sig')} text; save it as UTF-8, or pass --encoding") from None
    except LookupError:
        raise DataError(f"--encoding {encoding} is not a text encoding") from None
    if not text.strip():
        raise DataError("the file is empty")

    lines = list(io.StringIO(text))
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for delimiter in ",;\t":
            reader = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if any(cell.strip().lower() in label_names for cell in header):
                    rows = [(number + reader.line_num, [cell.strip() for cell in row]) for row in reader]
                    return [(line_number, row) for line_number, row in rows if any(row)]
            except csv.Error as error:
                raise DataError(f"line {number + max(reader.line_num, 1)}: {error}") from None
    raise DataError(f"no header has a column called {' or '.join(label_names)}; name the label's column with --label")


def parse_label(cell: str) -> float | None:
    try:
        value = float(LABEL_WORDS.get(cell.lower(), cell))
    except ValueError:
        return None
    return value if value in (0, 1) else None


def read_clicks(path: Path, label: str | None = None, encoding: str = "utf-8-sig") -> Clicks:
    """The examples in a CSV file. A column without a name, such as a saved index, is left out."""
    label_names = (unicodedata.normalize("NFKC", label).strip().lower(),) if label else LABEL_NAMES
    (_, header), *rows = read_rows(path, encoding, label_names)
    names = [name.lower() for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise DataError(f"two columns are called {repeated[0]!r}")
    label_name, *others = (name for name in names if name in label_names)
    if others:
        raise DataError(f"both {label_name!r} and {others[0]!r} could be the label; choose with --label")
    columns = sorted(name for name in names if name and name != label_name)
    if not columns:
        raise DataError("the label is the only column")

    bags, labels = [], []
    for line, row in rows:
        if any(row[len(names) :]):
            raise DataError(f"line {line} has {len(row)} fields, and the header has {len(names)}")
        cells = dict(zip(names, row + [""] * len(names), strict=False))
        if (value := parse_label(cells[label_name])) is None:
            raise DataError(f"line {line}: {label_name} is {cells[label_name]!r}, not 0 or 1")
        bags.append([hashed(column, cells[column]) for column in columns])
        labels.append(value)
    if len(labels) < MIN_EXAMPLES:
        raise DataError(f"at least {MIN_EXAMPLES} examples are needed, and it has {len(labels)}")
    return Clicks(columns, bags, labels)


def run(args: argparse.Namespace, leader: bool) -> None:
    clicks = read_clicks(args.path, args.label, args.encoding) if args.path else generate()
    order = np.random.default_rng(0).permutation(len(clicks.labels))
    test, training = order[: len(order) // 10], order[len(order) // 10 :]
    if leader:
        print(f"{len(order):,} examples, {sum(clicks.labels):,.0f} clicked: {', '.join(clicks.columns)}", flush=True)

    torch.manual_seed(0)
    model = ClickModel(len(clicks.columns))
    optimizer = rkt.optim.Adagrad(model.parameters(), lr=LEARNING_RATE, initial_accumulator_value=1e-4)
    if args.checkpoint and (args.checkpoint / "manifest.json").exists():
        rkt.load_sharded(args.checkpoint, model, optimizer)
    train(model, optimizer, clicks, training, args.epochs)
    summary = evaluate(model, clicks, test)
    if leader:
        print(summary)
    if args.checkpoint:
        rkt.save_sharded(args.checkpoint, model, optimizer)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, nargs="?", help="a CSV file (default: generated data)")
    parser.add_argument("--label", help=f"the column that holds 0 or 1 (default: {' or '.join(LABEL_NAMES)})")
    parser.add_argument("--encoding", default="utf-8-sig", help="the file's, such as cp1252 (default: UTF-8)")
    parser.add_argument("--epochs", type=int, default=2, help="passes over the examples (default: 2)")
    parser.add_argument("--checkpoint", type=Path, help="a folder to resume from, if it has a model, and to save to")
    args = parser.parse_args(arguments)
    if args.epochs < 0:
        parser.error("--epochs cannot be negative")

    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
    leader = not dist.is_initialized() or dist.get_rank() == 0
    try:
        run(args, leader)
    except DataError as error:
        sys.exit(f"error: {args.path}: {error}")
    except (OSError, ValueError) as error:  # a checkpoint's, which names its file
        sys.exit(f"error: {error}")
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
