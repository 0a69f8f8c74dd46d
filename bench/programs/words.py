"""The training loop of `examples/word_vectors.py`, with the drawing of its batches, beside gensim's skip-gram.

A call of gensim is one pass over the text, and a call of the demo trains on as many pairs as that pass does on average.
Both have the same width, window, number of negatives and threads, and thin out the same frequent words.
"""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rowkit as rk
from bench.case import Case, Function
from bench.data import Array, Source
from bench.libraries import GENSIM, ROWKIT, LazyModule, spell_step

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
import corpus
import word_vectors as demo

gensim_models = LazyModule("gensim.models")

# With much longer sentences, gensim's file reader drops words, and so does less work than it is credited with.
SENTENCE_WORDS = 1_000
# A word's real context must outscore a random word this often. Tables that have learned nothing reach a half.
MIN_ACCURACY = 0.55


def case(_: Source) -> Case:
    """Every spelling returns the table of words and the table of contexts."""
    text = corpus.encode(corpus.read_standard_library())
    # gensim keeps a word with the chance sqrt(f) + f, where f is this threshold over the word's count.
    threshold = text.counts[len(text.words) // 100]
    kept_words = np.minimum(text.counts, np.sqrt(threshold * text.counts) + threshold).sum()
    # It draws each word's window from 1 to WINDOW, and pairs the word with that many on both sides.
    num_pairs = round(kept_words * (demo.WINDOW + 1))
    make_gensim = partial(_gensim, text, threshold / len(text.ids))
    peers = [
        spell_step(GENSIM, "skip-gram", partial(make_gensim, from_file=False)),
        spell_step(GENSIM, "skip-gram(corpus_file)", partial(make_gensim, from_file=True)),
    ]
    ours = spell_step(ROWKIT, "demo", partial(_rowkit, text, num_pairs))
    return Case(batches=[()], subject=ours, peers=peers, is_right=partial(_has_learned, text))


def _rowkit(text: corpus.Corpus, num_pairs: int) -> Function:
    shape = (len(text.words), demo.WIDTH)
    words = rk.Parameter(rk.uniform(shape, -0.5 / demo.WIDTH, 0.5 / demo.WIDTH, seed=0))
    contexts = rk.Parameter(rk.zeros(shape))
    step = demo.compile_step(words, contexts)

    def train() -> tuple[Any, Any]:
        for batch in demo.batches(text, num_pairs):
            step(*batch)
        return words, contexts

    return train


def _gensim(text: corpus.Corpus, sample: float, *, from_file: bool) -> Function:
    tokens = [text.words[word] for word in text.ids]
    sentences = [tokens[start : start + SENTENCE_WORDS] for start in range(0, len(tokens), SENTENCE_WORDS)]
    model = gensim_models.Word2Vec(
        sg=1,
        vector_size=demo.WIDTH,
        window=demo.WINDOW,
        negative=demo.NEGATIVES,
        sample=sample,
        workers=rk.get_num_threads(),
        sorted_vocab=False,
    )
    # The words keep their order, so both libraries give a word the same row.
    model.build_vocab_from_freq(dict(zip(text.words, text.counts.tolist(), strict=True)))
    # From a file, gensim's workers read the text without the GIL. The folder lasts as long as `train` does.
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "text").write_text("\n".join(map(" ".join, sentences)), encoding="utf-8")

    def train() -> tuple[Array, Array]:
        given = {"corpus_file": f"{folder.name}/text"} if from_file else {"corpus_iterable": sentences}
        model.train(**given, total_words=len(tokens), epochs=1)
        return model.wv.vectors, model.syn1neg

    return train


def _has_learned(text: corpus.Corpus, tables: Sequence[Any]) -> bool:
    words, contexts = map(np.asarray, tables)
    centres, candidates = next(demo.batches(text, demo.BATCH_SIZE))
    scores = (words[centres] * contexts[candidates]).sum(axis=-1)
    return bool(np.mean(scores[:, :1] > scores[:, 1:]) >= MIN_ACCURACY)
