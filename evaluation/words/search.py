"""Analogies, word similarity and search speed: python -m evaluation.words.search [PART]..."""

import sys

import faiss
import numpy as np
import torch

from evaluation import public_data as data
from evaluation.cached import cached
from evaluation.reporting import chosen, difference, show, weighted_mean
from evaluation.speed.timing import medians, seconds_and_megabytes
from hf_cosdisc import CosDisc, SearchForms, WordIndex
from hf_cosdisc.data.corpora import search_corpus
from hf_cosdisc.fits.card import points
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.inputs.lemmas import WordFinder

VOCABULARY = 20_000
RULES = [(rule, exclude) for exclude in (True, False) for rule in ("3cosadd", "3cosmul")]


def questions() -> list[tuple[str, list[str]]]:
    """Each question's section and its four words, in lower case."""
    parts = data.path("analogies/questions-words.txt").read_text().lower().split(": ")[1:]
    return [(lines[0], line.split()) for lines in map(str.splitlines, parts) for line in lines[1:]]


def simlex() -> list[list[str]]:
    lines = data.path("analogies/simlex999.txt").read_text().lower().splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


def answered(
    index: WordIndex, rule: str = "3cosadd", exclude: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The section of each question whose words are all in the index, and whether it is right."""
    covered = [(section, words) for section, words in questions() if all(w in index for w in words)]
    answers = index.analogies([words[:3] for _, words in covered], 1, rule=rule, exclude=exclude)
    right = [best[0][0] == words[3] for best, (_, words) in zip(answers, covered, strict=True)]
    return np.array([section for section, _ in covered]), np.array(right)


def summary(name: str, indexes: dict[str, WordIndex]) -> list[list[str]]:
    """A row for each index, with its gain over the first."""
    rated = [
        row for row in simlex() if all(word in next(iter(indexes.values())) for word in row[:2])
    ]
    ratings, rows, baseline = np.array([float(row[2]) for row in rated]), [], None
    for space, index in indexes.items():
        right = answered(index)[1]
        scores = np.einsum("ij,ij->i", *(index.encode([row[n] for row in rated]) for n in (0, 1)))
        baseline = baseline or (right, scores)
        gains = (
            difference(weighted_mean, right, baseline[0]),
            difference(lambda s, w: spearman(s, ratings, w), scores, baseline[1]),
        )
        gains = gains if rows else (f"{len(right):,} questions", f"{len(rated)} pairs")
        rows.append(
            [
                name,
                space,
                points(right.mean()),
                gains[0],
                points(spearman(scores, ratings)),
                gains[1],
            ]
        )
    return rows


def quality() -> None:
    rows = [["model", "space", "analogies", "− plain", "SimLex-999", "− plain"]]
    for name in (data.BERT, data.MINILM):
        model = cached(CosDisc.from_pretrained(name))
        bare = cached(model, model.fit.with_parameters(discount=None))
        words = vocabulary(model)
        indexes = {
            space: WordIndex.build(model, words, space=space)
            for space in ("plain", "fit", "adapted")
        }
        indexes["adapted, no α"] = WordIndex.build(bare, words, space="adapted")
        rows += summary(data.short(name), indexes)
        if name == data.BERT:
            sections(indexes["plain"], indexes["adapted"])
            rows += in_context(model)
    show("search", rows)


def vocabulary(model: CosDisc) -> list[str]:
    return model.frequencies.most_frequent(VOCABULARY) + [w for row in simlex() for w in row[:2]]


def in_context(model: CosDisc) -> list[list[str]]:
    words = vocabulary(model)
    seen, _ = search_corpus(data.wikipedia(), WordFinder(words, "en", inflected=False), 4, 0)
    often = [word for word in words[:1200] if len(seen.get(word, ())) == 4]
    options = {"corpus": data.wikipedia(), "max_contexts": 4}
    indexes = {s: WordIndex.build(model, often, space=s, **options) for s in ("plain", "adapted")}
    return summary(f"the same, {len(often):,} words in 4 contexts", indexes)


def sections(plain: WordIndex, default: WordIndex) -> None:
    results = [[answered(index, *rule) for index in (plain, default)] for rule in RULES]
    titles = [rule + ("" if exclude else ", question kept") for rule, exclude in RULES]
    everything, covered = np.array([section for section, _ in questions()]), results[0][0][0]
    rows = [["BERT, plain / default", "coverage", *titles]]
    for section in [*dict.fromkeys(everything), "all"]:
        asked, total = ((names == section) | (section == "all") for names in (covered, everything))
        cells = [
            " / ".join(points(right[asked].mean()) if asked.any() else "" for _, right in pair)
            for pair in results
        ]
        rows.append([section, f"{asked.sum() / total.sum():.0%}", *cells])
    show("analogies", rows)


def speed() -> None:
    model = cached(CosDisc.from_pretrained(data.MINILM))
    words = model.frequencies.most_frequent(101_000)
    queries = words[::101]
    index = WordIndex.build(model, sorted(set(words) - set(queries)), space="adapted")
    vectors, documents = index.encode(queries), torch.from_numpy(index.vectors)
    rows = [[f"{len(index):,} vectors of width {vectors.shape[1]}", "ours", "bare", "time ratio"]]
    for count in (1, 1000):
        batch = torch.from_numpy(vectors[:count])
        runs = {
            "ours": lambda q=batch: index.search(q),
            "bare": lambda q=batch: (q @ documents.T).topk(10),
        }
        ours, bare = medians(runs, rounds=7).values()
        rows.append(
            [
                f"{count} at once",
                f"{1000 * ours:.1f} ms",
                f"{1000 * bare:.1f} ms",
                f"{ours / bare:.2f}",
            ]
        )

    forms = SearchForms.for_vectors(index.vectors)
    graph = faiss.IndexHNSWFlat(vectors.shape[1] + 1, 32)
    graph.add(forms.documents(index.vectors))
    graph.hnsw.efSearch = 256
    approximate, true = graph.search(forms.queries(vectors), 10)[1], index.search(vectors)[1]
    recall = np.mean([np.isin(a, b).mean() for a, b in zip(approximate, true, strict=True)])
    script = "import torch; from hf_cosdisc.words.search import exact_search\n"
    script += "exact_search(torch.rand(%d, 384), torch.rand(100_000, 384), 10)"
    few, many = (seconds_and_megabytes(sys.executable, "-c", script % n)[1] for n in (1000, 20_000))
    note = (
        f"Peak memory is {few:.0f} MB for 1,000 queries and {many:.0f} MB for 20,000. "
        f"The HNSW recipe reaches recall@10 of {recall:.3f}, on 1,000 words outside the index."
    )
    show("search-speed", rows, note)


if __name__ == "__main__":
    chosen({"quality": quality, "speed": speed})
