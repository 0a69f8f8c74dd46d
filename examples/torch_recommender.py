"""Trains a small click model in PyTorch, with its tables sharded over the ranks, and prints its test loss and AUC.

    python examples/torch_recommender.py                                      on generated data
    python examples/torch_recommender.py clicks.csv --label clicked --categories shop,hour
    torchrun --nproc-per-node 2 examples/torch_recommender.py monday.csv --checkpoint model/
    python examples/torch_recommender.py tuesday.csv --checkpoint model/      goes on, with the new users and items

The file has a header, unless it has Criteo's 40 columns: the label, I1 to I13, and C1 to C26. Commas, semicolons or
tabs may separate the columns. The label's column holds 0 or 1, and any other cell may be empty:

    id,clicked,user,visits,keywords
    1001,1,u17,3,shoes|running

The program says what it takes each column for, and --numbers, --categories and --ignore overrule it:

    numbers       fractions, and counts: whole numbers with a long tail, unless the name is an id's, such as user_id
    left out      any other column that is empty, or different in every row
    categories    all the rest; a cell may join several with "|"

Each column of categories has a keyed table in one EmbeddingCollection, and each cell is a bag of hashed strings. There
is no vocabulary: a category gets a row once a file has it ten times. An MLP scores the bags and the numbers of a row.
A tenth of the rows is held out for the test. The whole file is read into memory.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from click_features import CATEGORIES, IGNORE, NUMBERS, Clicks, Decision, Indices, decide, describe, encode
from click_log import LABEL_NAMES, DataError, Log, column_name, read_log
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

import rowkit.torch as rt

WIDTH = 16
HIDDEN = 64
BATCH_SIZE = 256
LEARNING_RATE = 0.02
INITIAL_ACCUMULATOR = 1e-6
# From the second epoch on, a rarer category's row would only recall its examples' labels, so it gets none.
MIN_COUNT = 10
COLUMNS_FILE = "columns.json"


class ClickModel(torch.nn.Module):  # type: ignore[misc]
    """It starts near the best constant for `training`, and takes the numbers' scale from there too."""

    def __init__(self, training: Clicks) -> None:
        super().__init__()
        # A column's own name may not be a valid name for a module.
        self.names = [f"table{place}" for place in range(len(training.bags))]
        # Rows start small, so that a category that was not trained says almost nothing.
        tables = {
            name: rt.KeyedEmbeddingBag(WIDTH, std=0.01, seed=place, sharded=True)
            for place, name in enumerate(self.names)
        }
        self.tables = rt.EmbeddingCollection(tables) if tables else None
        numbers = compressed(training)
        self.register_buffer("centre", numbers.nanmean(0).nan_to_num())
        self.register_buffer("spread", (numbers - self.centre).square().nanmean(0).sqrt().nan_to_num().clamp(min=1e-3))
        num_inputs = len(tables) * WIDTH + 2 * numbers.shape[1]
        self.mlp = torch.nn.Sequential(torch.nn.Linear(num_inputs, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 1))
        with torch.no_grad():
            self.mlp[-1].bias.fill_(constant_score(training))

    def forward(self, clicks: Clicks) -> torch.Tensor:
        numbers = (compressed(clicks) - self.centre) / self.spread
        inputs = [numbers.nan_to_num().clamp(-5, 5), numbers.isnan().float()]
        if self.tables is not None:
            bags = [(torch.from_numpy(column.ids), torch.from_numpy(column.starts)) for column in clicks.bags]
            inputs.append(self.tables(dict(zip(self.names, bags, strict=True))))
        return self.mlp(torch.cat(inputs, dim=1)).squeeze(1)

    def known_keys(self) -> list[Indices]:
        """For each table, the keys that have rows on any rank. Every rank must call it."""
        own = [] if self.tables is None else [layer.table.keys().numpy() for layer in self.tables.values()]
        by_rank = [own] * (dist.get_world_size() if dist.is_initialized() else 1)
        if dist.is_initialized():
            dist.all_gather_object(by_rank, own)
        return [np.concatenate(parts) for parts in zip(*by_rank, strict=True)]


def compressed(clicks: Clicks) -> torch.Tensor:
    """The numbers on a logarithmic scale, since counts span many powers of ten."""
    numbers = torch.from_numpy(clicks.numbers)
    return numbers.abs().log1p().copysign(numbers).float()


def constant_score(training: Clicks) -> float:
    """The log odds of a click. They stay finite if all the labels are the same."""
    clicked = int(training.labels.sum())
    return math.log((clicked + 0.5) / (len(training.labels) - clicked + 0.5))


def train(model: ClickModel, optimizer: torch.optim.Optimizer, clicks: Clicks, epochs: int) -> None:
    """Each rank takes its share of every batch, so the number of ranks does not change what is learnt."""
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    parallel = DistributedDataParallel(rt.exclude_sharded_from_ddp(model)) if size > 1 else model
    rng = np.random.default_rng(0)
    total = epochs * len(clicks.labels)
    with tqdm(total=total, desc="Training", unit=" examples", unit_scale=True, disable=rank > 0) as progress:
        for _ in range(epochs):
            order = rng.permutation(len(clicks.labels))
            for start in range(0, len(order), BATCH_SIZE):
                batch = order[start : start + BATCH_SIZE]
                share = clicks.take(batch[rank::size])
                # Gradients are averaged over ranks, so this gives the batch's mean even if the shares are uneven.
                loss = binary_cross_entropy_with_logits(parallel(share), torch.tensor(share.labels), reduction="sum")
                optimizer.zero_grad()
                (loss * size / len(batch)).backward()
                optimizer.step()
                progress.update(len(batch))


def summarise(scores: torch.Tensor, labels: torch.Tensor, constant: float) -> str:
    """The log loss, beside that of a constant score, and the AUC."""
    ours, baseline = (binary_cross_entropy_with_logits(x, labels) for x in (scores, torch.full_like(scores, constant)))
    summary = f"Test log loss {ours:.3f} (a constant's is {baseline:.3f})"
    clicked, ignored = scores[labels == 1], scores[labels == 0].sort().values
    if not len(clicked) or not len(ignored):
        return f"{summary}; no AUC, since the test examples all have one label"
    # The share of pairs that are ranked rightly, with a tie counting half.
    below = torch.searchsorted(ignored, clicked) + torch.searchsorted(ignored, clicked, right=True)
    return f"{summary}, AUC {below.sum() / (2 * len(clicked) * len(ignored)):.3f}"


def generate(count: int = 20_000) -> Log:
    """Clicks whose log odds are the sum of hidden scores of the user, the ad, its keywords and a count of visits."""
    rng = np.random.default_rng(0)
    names, scores = ["user", "ad", "keywords"], rng.normal(size=(3, 200))
    log = Log({name: [] for name in [*names, "visits"]}, [], list(range(count)))
    for _ in range(count):
        cells, visits = [rng.integers(200, size=length) for length in (1, 1, rng.integers(4))], rng.geometric(0.1)
        odds = np.exp(sum(score[cell].sum() for score, cell in zip(scores, cells, strict=True))) * visits / 7
        for name, cell in zip(names, cells, strict=True):
            log.columns[name].append("|".join(f"{name[0]}{category}" for category in cell))
        log.columns["visits"].append(str(visits))
        log.labels.append(float(rng.random() < odds / (1 + odds)))
    return log


def saved_decisions(folder: Path, roles: Mapping[str, str]) -> dict[str, Decision]:
    """A resumed model takes each column as it did before, whatever the new file would suggest."""
    path = folder / COLUMNS_FILE
    try:
        decisions = {name: Decision(**fields) for name, fields in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        raise ValueError(f"{path} is missing or damaged, or of another model; give --checkpoint a new folder") from None
    for name, role in roles.items():
        if decisions.get(name, Decision(IGNORE)).role != role:
            raise ValueError(f"the model in {folder} was not made with --{role} {name}; give --checkpoint a new folder")
    return decisions


def run(args: argparse.Namespace, roles: Mapping[str, str], leader: bool) -> None:
    log = read_log(args.path, args.label, args.encoding) if args.path else generate()
    resumes = args.checkpoint and (args.checkpoint / "manifest.json").exists()
    decisions = saved_decisions(args.checkpoint, roles) if resumes else decide(log, roles)
    clicks = encode(log, decisions)
    if leader:
        print(f"{len(log.labels):,} examples, {sum(log.labels):,.0f} clicked\n{describe(decisions)}", flush=True)
    order = np.random.default_rng(0).permutation(len(log.labels))
    test, training = clicks.take(order[: len(order) // 10]), clicks.take(order[len(order) // 10 :])

    torch.manual_seed(0)
    model = ClickModel(training)
    optimizer = rt.optim.Adagrad(model.parameters(), lr=LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR)
    if resumes:
        rt.load_sharded(args.checkpoint, model, optimizer)
    known = model.known_keys()
    train(model, optimizer, training.without_rare(MIN_COUNT, known), args.epochs)
    num_rows = sum(map(len, model.known_keys()))
    if leader and known:
        print(f"{num_rows:,} categories have rows, and {num_rows - sum(map(len, known)):,} of them are new")
    with torch.no_grad():
        scores = model(test)  # on every rank, since each holds a part of the tables
    if leader:
        print(summarise(scores, torch.from_numpy(test.labels), constant_score(training)))
    if args.checkpoint:
        if leader and not resumes:
            args.checkpoint.mkdir(parents=True, exist_ok=True)
            (args.checkpoint / COLUMNS_FILE).write_text(json.dumps({k: asdict(v) for k, v in decisions.items()}))
        rt.save_sharded(args.checkpoint, model, optimizer)


def parse(arguments: list[str] | None) -> tuple[argparse.Namespace, dict[str, str]]:
    """The options, and the role that they give to each column that they name."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, nargs="?", help="a CSV file (default: generated data)")
    parser.add_argument("--label", help=f"the column that holds 0 or 1 (default: {' or '.join(LABEL_NAMES)})")
    purposes = {NUMBERS: "to take as numbers", CATEGORIES: "to take as categories", IGNORE: "to leave out"}
    for role, purpose in purposes.items():
        parser.add_argument(f"--{role}", action="append", default=[], metavar="A,B", help=f"columns {purpose}")
    parser.add_argument("--encoding", default="utf-8-sig", help="the file's, such as cp1252 (default: UTF-8)")
    parser.add_argument("--epochs", type=int, default=2, help="passes over the examples (default: 2)")
    parser.add_argument("--checkpoint", type=Path, help="a folder to resume from, if it has a model, and to save to")
    args = parser.parse_args(arguments)
    if args.epochs < 0:
        parser.error("--epochs cannot be negative")
    roles: dict[str, str] = {}
    for role in purposes:
        for name in filter(None, map(column_name, ",".join(getattr(args, role)).split(","))):
            if roles.setdefault(name, role) != role:
                parser.error(f"both --{roles[name]} and --{role} name {name!r}")
    return args, roles


def main(arguments: list[str] | None = None) -> None:
    args, roles = parse(arguments)
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
    leader = not dist.is_initialized() or dist.get_rank() == 0
    try:
        run(args, roles, leader)
    except DataError as error:
        sys.exit(f"error: {args.path or 'the generated data'}: {error}")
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
