"""Maps a real model's word table, checks it against PyTorch, and counts the neighbours that survive quantising.

It needs torch, and huggingface_hub unless it is given a file.
"""

import argparse
import importlib
import sys

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import rowkit as rk

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TABLE = "embeddings.word_embeddings.weight"
NUM_NEIGHBOURS = 10
BLOCK_ROWS = 1024


def matches_torch(path: str, name: str, table: rk.Tensor) -> bool:
    """Whether a lookup of every row, shuffled, has the bits of PyTorch's on the safetensors library's copy."""
    torch = importlib.import_module("torch")
    weight = importlib.import_module("safetensors.torch").load_file(path)[name]
    ids = np.random.default_rng(0).permutation(len(table))
    theirs = torch.nn.functional.embedding(torch.from_numpy(ids), weight)
    return rk.embedding_lookup(table, ids).numpy().tobytes() == rk.from_dlpack(theirs).numpy().tobytes()


def neighbours(table: rk.Tensor, label: str) -> NDArray[np.intp]:
    """For each row, the others with the highest cosine similarity, in no order."""
    rows = table.astype("float32").numpy()
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(np.float32).tiny)
    found = np.empty((len(rows), NUM_NEIGHBOURS), np.intp)
    for first in tqdm(range(0, len(rows), BLOCK_ROWS), desc=label, leave=False, disable=None):
        similarity = rows[first : first + BLOCK_ROWS] @ rows.T
        np.fill_diagonal(similarity[:, first:], -np.inf)
        found[first : first + BLOCK_ROWS] = np.argpartition(similarity, -NUM_NEIGHBOURS)[:, -NUM_NEIGHBOURS:]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.neighbours", description=__doc__)
    parser.add_argument("file", nargs="?", help=f"a safetensors file (default: download that of {MODEL})")
    parser.add_argument("--table", default=TABLE, help=f"default: {TABLE}")
    options = parser.parse_args()
    path = options.file or importlib.import_module("huggingface_hub").hf_hub_download(MODEL, "model.safetensors")

    table = rk.load(path, keys=[options.table], mmap=True)[options.table]
    if not matches_torch(path, options.table, table):
        sys.exit("error: the lookups differ from PyTorch's")
    size = table.size * table.dtype.itemsize
    print(f"{table.shape} {table.dtype}, {size / 1e6:.1f} MB: the lookups of all rows have PyTorch's bits\n")

    exact = neighbours(table, "exact")
    print(f"| bits | size | largest error | mean kept of {NUM_NEIGHBOURS} | all kept | at most 2 lost | fewest kept |")
    print("|---|---|---|---|---|---|---|")
    for bits in (8, 4):
        quantized = rk.quantize(table, bits)
        values = quantized.dequantize()
        kept = (neighbours(values, f"{bits} bits")[:, :, None] == exact[:, None, :]).sum(axis=(1, 2))
        print(
            f"| {bits} | {quantized.nbytes / 1e6:.1f} MB | {float(rk.abs(values - table).max()):.2g} "
            f"| {kept.mean():.2f} | {np.mean(kept == NUM_NEIGHBOURS):.1%} | {np.mean(kept >= NUM_NEIGHBOURS - 2):.1%} "
            f"| {kept.min()} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
