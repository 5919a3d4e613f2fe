"""How often a word is found from its lemma alone: python -m evaluation.words.lemmas"""

from collections import Counter

from nltk.stem.snowball import SnowballStemmer

from evaluation import public_data as data
from evaluation.reporting import show
from hf_cosdisc.frequency.lexicon import NLTK_NAMES
from hf_cosdisc.inputs.lemmas import find_word, spaced_words

OUTCOMES = ("found", "several places", "not found", "another place")


def by_stem(text: str, word: str, language: str) -> list[tuple[int, int]]:
    """The baseline: words with the lemma's Snowball stem."""
    if NLTK_NAMES.get(language) not in SnowballStemmer.languages:
        return find_word(text, word, language)
    stem = SnowballStemmer(NLTK_NAMES[language]).stem
    return [(a, b) for a, b in spaced_words(text) if stem(text[a:b]) == stem(word)]


def outcome(places: list[tuple[int, int]], start: int, end: int) -> str:
    if len(places) != 1:
        return "several places" if places else "not found"
    return "found" if places[0][0] < end and start < places[0][1] else "another place"


def main() -> None:
    rows = [["MCL-WiC dev, 2,000 uses: ours (a stemmer's)", *OUTCOMES]]
    for language in ("en", "fr", "ru", "ar", "zh"):
        pairs = data.mcl_dev(language)
        uses = list(
            zip(data.uses(pairs, 1) + data.uses(pairs, 2), [*pairs["word"]] * 2, strict=True)
        )
        ours, stemmed = (
            Counter(outcome(find(text, word, language), *span) for (text, span), word in uses)
            for find in (find_word, by_stem)
        )
        rows.append([language, *(f"{ours[name]:,} ({stemmed[name]:,})" for name in OUTCOMES)])
    show("lemmas", rows)


if __name__ == "__main__":
    main()
