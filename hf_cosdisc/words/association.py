"""`association_test`: from four lists of words to their uses, their vectors and the test."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from hf_cosdisc.data.corpora import search_corpus
from hf_cosdisc.errors import InputError, LeftOut, as_list, check_positive, check_rows, check_seed
from hf_cosdisc.frequency.corpus import Corpus
from hf_cosdisc.frequency.words import clean, row_codes
from hf_cosdisc.inputs.lemmas import WordFinder, plain_text
from hf_cosdisc.inputs.targets import Span, Use, check_text
from hf_cosdisc.model import CosDisc, ModelLike
from hf_cosdisc.words.association_report import AssociationTest, WordList

_SLOT = re.compile(r"(?:<t>)?\{(?:word)?\}(?:</t>)?")


def association_test(
    model: ModelLike,
    x: Iterable[str],
    y: Iterable[str],
    a: Iterable[str],
    b: Iterable[str],
    *,
    contexts: "Sequence[str] | Corpus | None" = None,
    uses: int = 50,
    names: Sequence[str] = ("X", "Y", "A", "B"),
    language: str | None = None,
    seed: int = 0,
) -> AssociationTest:
    """Is X closer to A, as against B, than Y is? This is WEAT, also at equal word frequency.

    Args:
        model: A CosDisc, or any model. At level "sentence", whole contexts are compared.
        x, y, a, b: Two lists of target words, and two of attribute words.
        contexts: Templates with {} for the word, or a corpus to draw uses from. By default,
            "This is {}." in English, and the word alone in other languages.
        uses, seed: The most uses of a word to draw, and the seed for that and the permutations.
        names: What to call the four lists.
        language: The words' language, if not the model's default.

    Example:
        >>> print(association_test(model, ["rose", "lily"], ["wasp", "flea"], ["joy"], ["pain"]))
    """
    check_positive("uses", uses)
    check_seed(seed)
    names = as_list(names, "names")
    if len(names) != 4 or len(set(names)) != 4:
        raise InputError(f"Give four different names for the lists, not {names}.")
    left_out = LeftOut()
    lists = [_words(*named, left_out) for named in zip(names, (x, y, a, b), strict=True)]
    for first, second in (0, 1), (2, 3):
        if shared := set(lists[first]) & set(lists[second]):
            raise InputError(f"{min(shared)!r} is in both {names[first]} and {names[second]}.")
    model = model if isinstance(model, CosDisc) else CosDisc.from_pretrained(model)
    (language,) = row_codes(language, 1, model.fit.lexicon.language)
    words = list(dict.fromkeys(word for listed in lists for word in listed))
    uses_of = _uses(words, contexts, language, uses, seed, left_out)
    lists = [[word for word in listed if word in uses_of] for listed in lists]
    for name, listed, least in zip(names, lists, (2, 2, 1, 1), strict=True):
        if len(listed) < least:
            problem = f"{name} needs {least} or more words, and has {len(listed)}."
            raise InputError(" ".join([problem, *left_out.notes()]))

    vectors_of = _encode(model, uses_of)
    word_lists = [
        WordList(
            name,
            listed,
            [uses_of[word] for word in listed],
            [vectors_of[word] for word in listed],
            model.fit.lexicon.look_up([(word, language) for word in listed]),
        )
        for name, listed in zip(names, lists, strict=True)
    ]
    return AssociationTest.of(word_lists, model.signature, seed, left_out)


def _words(name: str, given: Iterable[str], left_out: LeftOut) -> list[str]:
    words: list[str] = []
    for word in check_rows(check_text, as_list(given, "words"), lambda n: f"word {n} of {name}"):
        if (word := clean(word).strip()) and word not in words:
            words.append(word)
        else:
            left_out.add("blank or repeated entries", f"{word} in {name}")
    return words


def _uses(
    words: list[str], contexts: object, language: str, cap: int, seed: int, left_out: LeftOut
) -> dict[str, list[Use]]:
    """The uses of each word that has any."""
    if contexts is None:
        contexts = "This is {}." if language == "en" else "{}"
    texts = [contexts] if isinstance(contexts, str) else contexts
    # A corpus may have a few braces in it, and a list of templates a mistake.
    if isinstance(texts, list | tuple) and 2 * sum(map(_has_slot, texts)) >= len(texts) > 0:
        templates = check_rows(around_slot, texts, "template {}".format)
        return {word: [_filled(parts, word, language) for parts in templates] for word in words}
    uses, unread = search_corpus(contexts, _AsSpelled(words, language, inflected=False), cap, seed)
    if not uses:
        raise InputError("None of the words is in the corpus. A template needs {} for the word.")
    left_out.merge(unread)
    for word in words:
        if word not in uses:
            left_out.add("not in the corpus as spelled", word)
    return uses


def _has_slot(text: object) -> bool:
    return isinstance(text, str) and bool(_SLOT.search(text))


def around_slot(template: str) -> list[str]:
    if len(parts := _SLOT.split(check_text(template))) != 2:
        raise InputError(f"expected one {{}} for the word, as in 'This is {{}}.': {template!r}.")
    return parts


def _filled(parts: list[str], word: str, language: str) -> Use:
    start = len(parts[0])
    return Use(word.join(parts), ((start, start + len(word)),), language)


class _AsSpelled(WordFinder):
    """Letter case counts, since many names are also words: "Bill", "Will", "Rose"."""

    def find(self, text: str) -> dict[str, list[Span]]:
        return {
            word: [span for span in spans if text[slice(*span)] == plain_text(word)[0]]
            for word, spans in super().find(text).items()
        }


def _encode(model: CosDisc, uses_of: dict[str, list[Use]]) -> dict[str, np.ndarray]:
    """Each word's (uses, width) vectors."""
    uses = [use for listed in uses_of.values() for use in listed]
    given = uses if model.preprocessor.has_targets else [Use(u.text, (), u.language) for u in uses]
    parsed = model.preprocessor.parse(given)
    model.preprocessor.batch(parsed).checked(lambda row: repr(uses[row].marked))
    ends = np.cumsum([len(listed) for listed in uses_of.values()])
    return dict(zip(uses_of, np.split(model.encode(parsed), ends[:-1]), strict=True))
