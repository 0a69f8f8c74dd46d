"""The training loop of `examples/word_vectors.py`, or its compiled step alone, beside gensim's skip-gram.

A call of gensim is one pass over the text, and a call of the demo trains on as many pairs as that pass does on average.
Both have the same width, window, number of negatives and threads, and thin out the same frequent words.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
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
CHECKED_PAIRS = 16_384


def case(_: Source, *, draws_pairs: bool) -> Case:
    """Every spelling returns the table of words and the table of contexts.

    Without `draws_pairs`, the demo's pairs are drawn beforehand. Its step draws the negatives in either case.
    """
    text = corpus.encode(corpus.read_standard_library())
    # gensim keeps a word with the chance sqrt(f) + f, where f is this threshold over the word's count.
    threshold = text.counts[len(text.words) // 100]
    kept_words = np.minimum(text.counts, np.sqrt(threshold * text.counts) + threshold).sum()
    # It draws each word's window from 1 to WINDOW, and pairs the word with that many on both sides.
    num_pairs = round(kept_words * (demo.WINDOW + 1))
    tokens = [text.words[word] for word in text.ids]
    sentences = [tokens[start : start + SENTENCE_WORDS] for start in range(0, len(tokens), SENTENCE_WORDS)]
    make_gensim = partial(_gensim, text, sentences, threshold / len(text.ids))
    peers = [
        spell_step(GENSIM, "skip-gram", partial(make_gensim, from_file=False)),
        spell_step(GENSIM, "skip-gram(corpus_file)", partial(make_gensim, from_file=True)),
    ]
    draw = partial(demo.batches, text, num_pairs, "cpu")
    drawn = [] if draws_pairs else list(draw())
    ours = spell_step(ROWKIT, "demo", partial(_rowkit, text, lambda: drawn or draw()))
    return Case(batches=[()], subject=ours, peers=peers, is_right=partial(_has_learned, text))


def _rowkit(text: corpus.Corpus, get_batches: Callable[[], Iterable[tuple[rk.Tensor, rk.Tensor]]]) -> Function:
    words, contexts = demo.make_tables(len(text.words), "cpu")
    step = demo.compile_step(text, words, contexts)

    def train() -> tuple[Any, Any]:
        for batch in get_batches():
            step(*batch)
        return words, contexts

    return train


def _gensim(text: corpus.Corpus, sentences: list[list[str]], sample: float, *, from_file: bool) -> Function:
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
        model.train(**given, total_words=len(text.ids), epochs=1)
        return model.wv.vectors, model.syn1neg

    return train


def _has_learned(text: corpus.Corpus, tables: Sequence[Any]) -> bool:
    words, contexts = map(np.asarray, tables)
    centres, neighbours = map(np.concatenate, zip(*demo.batches(text, CHECKED_PAIRS, "cpu"), strict=True))
    chances = text.counts**0.75
    negatives = np.random.default_rng(0).choice(len(words), centres.shape, p=chances / chances.sum())
    real, random = ((words[centres] * contexts[others]).sum(axis=-1) for others in (neighbours, negatives))
    return bool(np.mean(real > random) >= MIN_ACCURACY)
