"""Learns word vectors from a text (skip-gram with negative sampling) and prints the nearest neighbours of a few words.

    python examples/word_vectors.py                               the prose in Python's standard library
    python examples/word_vectors.py book.txt --words king river   any UTF-8 text with spaces between its words
    python examples/word_vectors.py --device cpu                  on the CPU even if there is a GPU
    python examples/word_vectors.py --save vectors.safetensors    keep the vectors
    python examples/word_vectors.py --load vectors.safetensors    query them again, without training
    python examples/word_vectors.py --word2vec vectors.txt        write them in word2vec's format, which gensim opens

Each word has a row in two tables. Training pulls a word's row in the first towards the rows in the second of the words
around it, and pushes it away from those of random words, so words that are used alike end up with similar rows.
The method is word2vec's (Mikolov et al., "Distributed Representations of Words and Phrases and their
Compositionality", 2013).
"""

import argparse
import io
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import corpus
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import rowkit as rk

WIDTH = 64
WINDOW = 2
NEGATIVES = 5
# Larger batches are faster, and learn as well while a pass over the text still takes many steps.
BATCH_SIZES = (1024, 2048, 4096, 8192)
MIN_BATCHES_IN_TEXT = 32
DRAWN_PAIRS = 65_536
LEARNING_RATE = 0.3
PAIRS_PER_WORD = 60
MAX_PAIRS = 14_000_000
REPORT_SECONDS = 0.5

LIBRARY_QUERIES = ["error", "directory", "dictionary", "arguments", "socket", "lock", "zip", "stdout", "month"]
NUM_QUERIES = 10
NUM_NEIGHBOURS = 5
FILE_FORMAT = "word-vectors 1"

Step = Callable[[rk.Tensor, rk.Tensor], rk.Tensor]
Vectors = NDArray[np.float32]


def make_tables(num_words: int, device: str) -> tuple[rk.Tensor, rk.Tensor]:
    shape = (num_words, WIDTH)
    words = rk.Parameter(rk.uniform(shape, -0.5 / WIDTH, 0.5 / WIDTH, seed=0, device=device), "words")
    return words, rk.Parameter(rk.zeros(shape, device=device), "contexts")


def compile_step(text: corpus.Corpus, words: rk.Tensor, contexts: rk.Tensor) -> Step:
    """A function that trains both tables on one batch from `batches`, and returns its summed loss."""
    device = words.device
    # Starting the accumulator at 1 keeps a rare word's first few pairs from throwing its row far out.
    optimizer = rk.optim.Adagrad([words, contexts], LEARNING_RATE, initial_accumulator=1.0)
    # softplus(-score) is the loss of the real context, in column 0, and softplus(score) that of a random word.
    signs = rk.Tensor([-1.0] + [1.0] * NEGATIVES, device=device)
    # Ids repeated in proportion to count ** 0.75, so that drawing a random word is one read.
    repeats = np.rint(text.counts**0.75).astype(int)
    noise = rk.Tensor(np.repeat(np.arange(len(text.words), dtype=np.int32), repeats), device=device)
    # A seed that is a Python int would be recorded as a constant, and every step would draw the same words.
    seed = rk.zeros((), rk.int64, device)

    def loss_of(centres: rk.Tensor, candidates: rk.Tensor) -> rk.Tensor:
        centre_rows = rk.embedding_lookup(words, centres)  # (batch, 1, WIDTH)
        candidate_rows = rk.embedding_lookup(contexts, candidates)  # (batch, 1 + NEGATIVES, WIDTH)
        scores = (centre_rows * candidate_rows).sum(axis=-1)
        return rk.softplus(scores * signs).sum()

    def step(centres: rk.Tensor, neighbours: rk.Tensor) -> rk.Tensor:
        seed[...] += 1
        negatives = noise[rk.randint((len(centres), NEGATIVES), len(noise), seed=seed, device=device)]
        candidates = rk.concat([neighbours, negatives], axis=1)
        # The tables are read only by lookups, so each gradient is a RowTensor and the update touches only its rows.
        loss, grads = rk.value_and_grad(loss_of, [words, contexts])(centres, candidates)
        optimizer.step(grads)
        return loss

    # The first call with each length of batch records the step, and the later ones replay it in C.
    return rk.jit(step)


def batches(text: corpus.Corpus, num_pairs: int, device: str) -> Iterator[tuple[rk.Tensor, rk.Tensor]]:
    """Columns of centre words, and of a word from near each in the text. Only the last batch may be short."""
    size = max((size for size in BATCH_SIZES if size * MIN_BATCHES_IN_TEXT <= len(text.ids)), default=BATCH_SIZES[0])
    seeds = itertools.count(-1, -1)  # the step's own seeds are positive
    # Words like "the" say little about their neighbours, so each pass thins out the commonest 1% of the words.
    keep_chances = rk.gather(np.sqrt(text.counts[len(text.words) // 100] / text.counts).astype(np.float32), text.ids)
    # Nearer words come more often: distance 1 is listed WINDOW times, and distance WINDOW once.
    distances = np.repeat(np.arange(1, WINDOW + 1), np.arange(WINDOW, 0, -1))
    shifts = rk.Tensor(np.concatenate([-distances, distances]), device=device)

    while True:
        is_kept = rk.uniform(len(text.ids), seed=next(seeds)) < keep_chances
        ids = rk.asarray(text.ids.compress(is_kept.numpy())).to(device)
        # As in word2vec, a pass has WINDOW + 1 pairs for each word. They are drawn many batches at a time.
        for _ in range(0, (WINDOW + 1) * len(ids), DRAWN_PAIRS):
            count = min(num_pairs, DRAWN_PAIRS)
            positions = rk.randint((count, 1), len(ids), seed=next(seeds), device=device)
            nearby = positions + shifts[rk.randint((count, 1), len(shifts), seed=next(seeds), device=device)]
            centres, neighbours = ids[positions], rk.gather(ids, nearby, bounds="clip")
            for start in range(0, count, size):
                yield centres[start : start + size], neighbours[start : start + size]
            num_pairs -= count
            if num_pairs == 0:
                return


def default_device() -> str:
    """The first GPU, or else the CPU. The tests' stand-in for CUDA is far slower than either."""
    names = rk.info()["gpu_names"]
    return next((device for device, name in names.items() if "stand-in" not in name), "cpu")


def train(text: corpus.Corpus, num_pairs: int, device: str) -> Vectors:
    """A vector of length 1 for each word."""
    words, contexts = make_tables(len(text.words), device)
    step = compile_step(text, words, contexts)

    start = next_report = time.perf_counter()
    with tqdm(total=num_pairs, desc="Training", unit=" pairs", unit_scale=True, mininterval=REPORT_SECONDS) as progress:
        for centres, neighbours in batches(text, num_pairs, device):
            loss = step(centres, neighbours)
            # Reading a value makes the host wait for a GPU, so the loss is read only as often as it is shown.
            if time.perf_counter() >= next_report:
                progress.set_postfix_str(f"loss {float(loss) / len(centres):.3f}", refresh=False)
                next_report = time.perf_counter() + REPORT_SECONDS
            progress.update(len(centres))
        # This read also makes the clock include the work that is still queued.
        progress.set_postfix_str(f"loss {float(loss) / len(centres):.3f}", refresh=False)
    seconds = time.perf_counter() - start

    info = rk.info()
    print(f"Trained on {num_pairs:,} pairs in {seconds:.1f} s: {num_pairs / seconds:,.0f} pairs per second")
    if words.device == "cpu":
        print(f"Instruction set: {info['isa']}, threads: {info['threads']}, device: cpu")
    else:
        print(f"Device: {words.device}, {info['gpu_names'][words.device]}")
    # Each table is a noisy view of a word, and side by side they give better neighbours than either does.
    return normalise(np.hstack([normalise(words.numpy()), normalise(contexts.numpy())]))


def normalise(rows: Vectors) -> Vectors:
    """Rows of length 1, without the direction that all share and that would make every word look close to the rest."""
    centred: Vectors = rows - rows.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    return centred


def nearest(vectors: Vectors, word: int) -> list[int]:
    """The words with the highest cosine similarity to `word`, nearest first."""
    similarity = vectors @ vectors[word]
    similarity[word] = -np.inf
    return [int(other) for other in np.argsort(-similarity, kind="stable")[:NUM_NEIGHBOURS] if other != word]


def choose_queries(words: list[str], vectors: Vectors) -> list[int]:
    """Frequent words that have close neighbours, each from another group of words."""
    # In any language the very commonest words, and the shortest, are mostly grammar.
    first = len(words) // 100
    frequent = range(first, min(first + 300, len(words)))
    neighbours = {word: nearest(vectors, word) for word in frequent}

    def rank(word: int) -> tuple[bool, float]:
        return len(words[word]) > 3, float(np.mean(vectors[neighbours[word]] @ vectors[word]))

    queries: list[int] = []
    shown: set[int] = set()
    for word in sorted(frequent, key=rank, reverse=True):
        if shown.isdisjoint([word, *neighbours[word]]):
            queries.append(word)
            shown.update([word, *neighbours[word]])
    return queries[:NUM_QUERIES]


def find_queries(words: list[str], asked: list[str]) -> list[int]:
    """The ids of the words that the user asked for."""
    queries = [word for phrase in asked for word in corpus.tokenise(phrase) or [phrase]]
    if missing := [word for word in queries if word not in words]:
        raise corpus.TextError(f"no vector for words that are absent or too rare in the text: {', '.join(missing)}")
    return [words.index(word) for word in queries]


def print_neighbours(words: list[str], vectors: Vectors, queries: list[int]) -> None:
    print("\nNearest neighbours:")
    for word in queries:
        print(f"  {words[word] + ':':<14} {', '.join(words[other] for other in nearest(vectors, word))}")


def save_vectors(path: Path, words: list[str], vectors: Vectors, queries: list[int]) -> None:
    """Stores the vectors with their words, and the words to show when none are asked for."""
    shown = " ".join(words[word] for word in queries)
    rk.save(path, {"vectors": vectors}, {"format": FILE_FORMAT, "words": " ".join(words), "queries": shown})


def save_word2vec(path: Path, words: list[str], vectors: Vectors) -> None:
    """Writes word2vec's text format: a line with the two sizes, and then each word with its numbers."""
    # Nine digits give a float32 back exactly.
    numbers = " %.9g" * vectors.shape[1]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        print(*vectors.shape, file=file)
        for word, vector in zip(words, vectors, strict=True):
            print(word + numbers % tuple(vector.tolist()), file=file)


def save_as_asked(args: argparse.Namespace, words: list[str], vectors: Vectors, queries: list[int]) -> None:
    for path, save in ((args.save, partial(save_vectors, queries=queries)), (args.word2vec, save_word2vec)):
        if path:
            try:
                save(path, words, vectors)
            except OSError as error:
                sys.exit(f"error: {path}: {error.strerror}")
            print(f"Saved the vectors to {path}")


def load_vectors(path: Path) -> tuple[list[str], Vectors, list[str]]:
    """What save_vectors stored, also after `python -m rowkit quantize`."""
    metadata = rk.load_metadata(path)
    if metadata.get("format") != FILE_FORMAT:
        raise ValueError(f"{path}: its format is {metadata.get('format')!r}, and --save writes {FILE_FORMAT!r}")
    words, table = metadata.get("words", "").split(), rk.load(path).get("vectors")
    if table is None or len(table.shape) != 2 or len(table) != len(words):
        raise ValueError(f"{path}: it does not have a vector for each of its {len(words):,} words")
    if isinstance(table, rk.QuantizedTable):
        table = table.dequantize()
    return words, np.asarray(table, np.float32), metadata.get("queries", "").split()


def query_saved(args: argparse.Namespace) -> None:
    path = args.load
    try:
        words, vectors, shown = load_vectors(path)
        queries = find_queries(words, args.words or shown)
    except OSError as error:
        sys.exit(f"error: {path}: {error.strerror}")
    except corpus.TextError as error:
        sys.exit(f"error: {path}: {error}")
    except ValueError as error:
        sys.exit(f"error: {error}")
    print(f"Loaded the vectors of {len(words):,} words from {path}")
    save_as_asked(args, words, vectors, queries)
    print_neighbours(words, vectors, queries)


def train_and_query(args: argparse.Namespace) -> None:
    try:
        device = rk.empty(0, device=args.device or default_device()).device
    except (RuntimeError, ValueError) as error:
        sys.exit(f"error: --device: {error}")

    source = args.file or "Python's standard library"
    try:
        text = corpus.encode(corpus.read_file(args.file) if args.file else corpus.read_standard_library())
        queries = find_queries(text.words, args.words)
    except corpus.TextError as error:
        sys.exit(f"error: {source}: {error}")
    print(f"Read {source}: {len(text.ids):,} words to train on, {len(text.words):,} different ones", flush=True)

    vectors = train(text, args.pairs or min(PAIRS_PER_WORD * len(text.ids), MAX_PAIRS), device)

    if not queries and not args.file:
        queries = [text.words.index(word) for word in LIBRARY_QUERIES if word in text.words]
    queries = queries or choose_queries(text.words, vectors)
    save_as_asked(args, text.words, vectors, queries)
    print_neighbours(text.words, vectors, queries)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, help=f"UTF-8 text, up to {corpus.MAX_FILE_BYTES // 10**6} MB")
    parser.add_argument("--words", nargs="+", default=[], metavar="WORD", help="print the neighbours of these words")
    parser.add_argument(
        "--pairs",
        type=int,
        metavar="N",
        help=f"train on N pairs (default: {PAIRS_PER_WORD} for each word of the text, at most {MAX_PAIRS:,})",
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="save the vectors in this safetensors file")
    parser.add_argument("--word2vec", type=Path, metavar="FILE", help="write the vectors in word2vec's text format")
    parser.add_argument("--load", type=Path, metavar="FILE", help="query saved vectors, without training")
    args = parser.parse_args()
    if args.pairs is not None and args.pairs < 1:
        parser.error("--pairs must be at least 1")
    if args.load and (args.file or args.pairs or args.save):
        parser.error("--load does not train, so it takes no text, --pairs or --save")
    # Better now than after the training.
    in_use = {"the text": args.file, "the file of --load": args.load}
    for option, path in (("--save", args.save), ("--word2vec", args.word2vec)):
        if not path:
            continue
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{option} needs the name of a file in a folder that exists, not {path}")
        for name, other in in_use.items():
            if other and other.resolve() == path.resolve():
                parser.error(f"{option} would overwrite {name}")
        in_use[f"the file of {option}"] = path
    return args


def main() -> None:
    args = parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The words come from UTF-8 text, and an ASCII locale could not print them.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if args.load:
        query_saved(args)
    else:
        train_and_query(args)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
