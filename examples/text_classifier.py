"""Trains an intent classifier on a CLINC150 file and prints its test accuracy.

    python examples/text_classifier.py data_full.json
    python examples/text_classifier.py data_full.json --dtype bfloat16      a table of half the size
    python examples/text_classifier.py data_full.json --bits 8 4            also the accuracy of the table quantised

The whole model is one table, with a row for each hashed feature of a query and a column for each class. A query's
scores are the scaled sum of its features' rows, which is one embedding_bag.

CLINC150 (https://github.com/clinc/oos-eval, CC BY 3.0) was collected and labelled by its authors and their crowd
workers: Larson et al., "An Evaluation Dataset for Intent Classification and Out-of-Scope Prediction", EMNLP-IJCNLP
2019. As in that paper, the out-of-scope training queries are one more class, and accuracy is measured on "test".
"""

import argparse
import itertools
import json
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import rowkit as rk

NUM_ROWS = 2**18
LEARNING_RATE = 0.5
BATCH_SIZE = 256
EPOCHS = 5

Ids = NDArray[np.int64]
Example = tuple[str, str]
Table = rk.Tensor | rk.QuantizedTable


class DataError(Exception):
    """The file is not a CLINC150 data set. The message says why, in one line."""


def features(query: str) -> Ids:
    """The table's rows for a query's words, its word pairs and each word's character 3- and 4-grams."""
    words = re.findall(r"\w+", query.lower())
    names = [f"word {word}" for word in words]
    names += [f"pair {first} {second}" for first, second in itertools.pairwise(words)]
    for word in words:
        marked = f"<{word}>"
        names += [marked[start : start + n] for n in (3, 4) for start in range(len(marked) - n + 1)]
    # Python's own hash() of a string changes from run to run.
    return np.array([zlib.crc32(name.encode()) % NUM_ROWS for name in names], np.int64)


def pack(bags: Sequence[Ids]) -> tuple[Ids, Ids]:
    """Bags of any lengths as embedding_bag takes them: bag `i` is `ids[offsets[i] : offsets[i + 1]]`."""
    return np.concatenate(bags), np.cumsum([0, *map(len, bags)])


def class_scores(table: Table, ids: Ids, offsets: Ids) -> rk.Tensor:
    """Each bag's sum of rows, divided by the root of its length so that long queries do not dominate."""
    return rk.embedding_bag(table, ids, offsets, mode="sqrtn", dtype="float32")


def compile_step(table: rk.Tensor) -> Callable[[Ids, Ids, Ids], rk.Tensor]:
    """A function that trains the table on one batch and returns its mean cross-entropy."""
    optimizer = rk.optim.Adagrad([table], LEARNING_RATE)
    num_classes = table.shape[1]

    def loss_of(ids: Ids, offsets: Ids, labels: Ids) -> rk.Tensor:
        log_probabilities = rk.log_softmax(class_scores(table, ids, offsets))
        return -(log_probabilities * rk.one_hot(labels, num_classes)).sum(axis=-1).mean()

    def step(ids: Ids, offsets: Ids, labels: Ids) -> rk.Tensor:
        # The gradient is a RowTensor, so a step costs what the batch's rows cost, however large the table is.
        loss, grads = rk.value_and_grad(loss_of, [table])(ids, offsets, labels)
        optimizer.step(grads)
        return loss

    return rk.jit(step)


def train(examples: list[Example], classes: list[str], dtype: str) -> rk.Tensor:
    """A table whose column `i` scores `classes[i]`."""
    bags = [features(query) for query, _ in examples]
    labels = np.array([classes.index(label) for _, label in examples], np.int64)
    table = rk.Parameter(rk.zeros((NUM_ROWS, len(classes)), dtype), "table", copy=False)
    step = compile_step(table)

    rng = np.random.default_rng(0)
    with tqdm(total=EPOCHS * len(bags), desc="Training", unit=" queries", unit_scale=True) as progress:
        for _ in range(EPOCHS):
            order = rng.permutation(len(bags))
            for start in range(0, len(order), BATCH_SIZE):
                batch = order[start : start + BATCH_SIZE]
                loss = step(*pack([bags[i] for i in batch]), labels[batch])
                progress.set_postfix_str(f"loss {float(loss):.3f}", refresh=False)
                progress.update(len(batch))
    return table


def predict(table: Table, queries: list[str], classes: list[str]) -> list[str]:
    """The class with the highest score for each query."""
    scores = class_scores(table, *pack([features(query) for query in queries]))
    return [classes[i] for i in scores.argmax(axis=-1).numpy()]


def accuracy(table: Table, test: list[Example], classes: list[str]) -> str:
    predictions = predict(table, [query for query, _ in test], classes)
    correct = sum(predicted == label for predicted, (_, label) in zip(predictions, test, strict=True))
    return f"{100 * correct / len(test):.1f}% ({correct:,} of {len(test):,} queries)"


def read_data(path: Path) -> tuple[list[Example], list[Example]]:
    """The training and the test examples of a CLINC150 file."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(error.strerror) from None
    except UnicodeDecodeError:
        raise DataError("not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise DataError(f"not JSON: {error}" if error.doc.strip() else "the file is empty") from None

    for name in ("train", "test"):
        if not isinstance(data, dict) or not data.get(name):
            raise DataError(f'no "{name}" examples; expected {{"train": [[query, label], ...], "test": [...]}}')
    training, test = read_split(data, "train") + read_split(data, "oos_train"), read_split(data, "test")
    labels = {label for _, label in training}
    for position, (_, label) in enumerate(test):
        if label not in labels:
            raise DataError(f"no training query has the label of test[{position}], {label!r}; pairs are [query, label]")
    return training, test


def read_split(data: dict[str, object], name: str) -> list[Example]:
    split = data.get(name, [])
    if not isinstance(split, list):
        raise DataError(f'"{name}" is not a list of [query, label] pairs')
    examples = []
    for position, example in enumerate(split):
        match example:
            case [str(query), str(label)]:
                # An accent may be saved as part of its letter or after it, and the two would hash apart.
                examples.append((unicodedata.normalize("NFKC", query), unicodedata.normalize("NFKC", label)))
            case _:
                raise DataError(f"{name}[{position}] is not a [query, label] pair of strings")
    return examples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="a CLINC150 JSON file, such as data_full.json")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="of the table")
    parser.add_argument("--bits", type=int, choices=[8, 4], nargs="+", default=[], help="also test it quantised")
    args = parser.parse_args()
    path = args.path
    try:
        training, test = read_data(path)
    except DataError as error:
        sys.exit(f"error: {path}: {error}")

    classes = sorted({label for _, label in training})
    print(f"{len(training):,} training queries in {len(classes)} classes", flush=True)
    table = train(training, classes, args.dtype)
    print(f"Test accuracy: {accuracy(table, test, classes)}")
    for bits in args.bits:
        quantized = rk.quantize(table, bits)
        sizes = f"{quantized.nbytes / 1e6:.1f} MB instead of {table.size * table.dtype.itemsize / 1e6:.1f} MB"
        print(f"At {bits} bits: {accuracy(quantized, test, classes)}, in {sizes}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
