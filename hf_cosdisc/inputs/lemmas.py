"""Finding a word in a text in any of its forms, for `(text, word)` and for searches of corpora.

To *fold* a word is to drop its letter case. Lemmas come from simplemma, and in English also from
LemmInflect.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter

import regex

from hf_cosdisc.frequency.table import default_table
from hf_cosdisc.frequency.words import INVISIBLE, SEGMENTED, clean, spelling, word_spans

LONGEST_WORD = 200
_DICTIONARY_CODES = {"sh": "hbs", "fil": "tl"}
_CAPITALISED_NOUNS = ("de", "lb")
# The dictionaries list these as forms of a shorter word, which they almost never are.
_LOOKALIKES = {"during", "earring", "evening", "herring", "inning", "odds", "shilling", "wicked"}
# Of two words that a form may belong to, one that is this many times rarer is ignored.
_NEGLIGIBLE = 30

Span = tuple[int, int]

# In these scripts each character is a token. Korean is one, as particles are written onto a word.
_SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hangul}ー"
_LETTER = rf"[[\w\p{{M}}]--[{_SPACELESS}_ʼ]]"
_WORD = regex.compile(rf"{_LETTER}+(?:[{INVISIBLE}]+{_LETTER}+)*", regex.V1)
_TOKEN = regex.compile(rf"{_WORD.pattern}|\s[\s{INVISIBLE}]*|(?![{INVISIBLE}])\X", regex.V1)
_TOKEN_BUT_SPACE = regex.compile(rf"{_WORD.pattern}|(?![\s{INVISIBLE}])\X", regex.V1)
_JOINED = regex.compile(rf"(?<!{_LETTER}){_LETTER}++(?:[-']{_LETTER}++)+", regex.V1)
# No word ends before the "'t" of "won't", or starts between two Korean syllables.
_NO_END = regex.compile(r"'[tT]\b")
_NO_START = regex.compile(r"(?<=\p{Hangul})\p{Hangul}")

_PLAIN_MARKS = str.maketrans("’‘ʼ“”„‐‑", "'''\"\"\"--")
_TAG = r"(?<=\w)_(?:nn[sp]?|vb[dgnpz]?|jj|rb|noun|verb|adj|adv)\b"
_EMPHASIS = r"(?<![\w*])[_*]++(?=\w)|(?<=[^\s_*])[_*]++(?!\w)"
_MARKUP = regex.compile(f"(?i){_TAG}|{_EMPHASIS}")


@lru_cache(maxsize=65536)
def folded(word: str, language: str) -> str:
    """A word without its letter case. Full case folding would take "Maße" for "Masse"."""
    if "ß" in word or language in SEGMENTED:
        return clean(word).lower()
    return spelling(word, language)


@lru_cache(maxsize=65536)
def lemma(written: str, language: str) -> str:
    """The folded lemma. Empty where simplemma has no dictionary for the language."""
    if language == "en" and written.lower() in _LOOKALIKES:
        return written.lower()
    return folded(_dictionary_lemma(written, language), language)


def word_key(written: str, language: str) -> str:
    """What a word's forms have in common, as far as the dictionary knows."""
    return folded(_dictionary_lemma(written, language), language) or written.casefold()


def lemma_spellings(word: str, language: str) -> set[str]:
    """The lemmas that a word's forms may be filed under: "Schlosses" is under "Schloß"."""
    spellings = {folded(word, language), lemma(word, language)}
    caseless = folded(word, language).casefold()
    return {name for name in spellings if name.casefold() == caseless}


def listed_forms(word: str, language: str) -> set[str]:
    """The folded word, and in English its inflections. Other forms are found by their lemma."""
    word = folded(word, language)
    return {word} | (_english_forms(word) - _LOOKALIKES) if language == "en" else {word}


def is_noun_by_case(written: str, language: str) -> bool:
    """Whether a capital makes this a noun, as in German, where "schloss" is not "Schloss"."""
    return language in _CAPITALISED_NOUNS and _dictionary_lemma(written, language)[:1].isupper()


def differs_by_case(written: str, word: str, language: str) -> bool:
    """Whether letter case shows that `written` is another word than `word`."""
    if written.isupper():
        return False
    return is_noun_by_case(written, language) != is_noun_by_case(word, language)


@lru_cache(maxsize=65536)
def is_another_word(form: str, word: str, language: str) -> bool:
    """Whether a form of `word` is also a word of its own, as "left" is, or another word's form."""
    form = folded(form, language)
    if form in lemma_spellings(word, language):
        return False
    if language == "en":
        return _is_another_english_word(form, folded(word, language))
    return has_dictionary(language) and form in _words_filed_as_forms(language)


@cache
def has_dictionary(language: str) -> bool:
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return _DICTIONARY_CODES.get(language, language) in SUPPORTED_LANGUAGES


def _dictionary_lemma(written: str, language: str) -> str:
    import simplemma

    code, word = _DICTIONARY_CODES.get(language, language), clean(written)
    if not has_dictionary(language) or not 0 < len(word) <= LONGEST_WORD:
        return ""
    return simplemma.lemmatize(word.lower() if word.isupper() else word, code)


@cache
def _words_filed_as_forms(language: str) -> set[str]:
    """Lemmas that are forms too: "été" is filed under "être", and "étés" under "été".

    The dictionaries have many that nobody uses, so one counts only if its forms are common enough.
    """
    from simplemma.strategies import DEFAULT_DICTIONARY_FACTORY

    lemmas = DEFAULT_DICTIONARY_FACTORY.get_dictionary(_DICTIONARY_CODES.get(language, language))
    frequencies = default_table(language).counts
    of_forms: dict[str, float] = defaultdict(float)
    for form, frequency in frequencies.items():
        name = lemmas.get(form, form)
        if name != form and lemmas.get(name, name) != name:
            of_forms[name] += frequency
    return {n for n, total in of_forms.items() if _NEGLIGIBLE * total > frequencies.get(n, 0)}


@lru_cache(maxsize=8192)
def _english_forms(word: str) -> set[str]:
    """simplemma gives a form one lemma, so it misses "left" for "leave". LemmInflect has both."""
    import lemminflect
    import simplemma

    # Of nouns and verbs only: its comparatives would take "number" for "numb".
    inflections = lemminflect.getAllInflections(word)
    listed = {form for tag, forms in inflections.items() if tag[0] in "NV" for form in forms}
    regular: set[str] = set()
    if len(word) > 2:
        for part_of_speech in ["NOUN"] if inflections else ["NOUN", "VERB"]:
            regular.update(*lemminflect.getAllInflectionsOOV(word, part_of_speech).values())
    # "news" is a word of its own, and no plural of "new".
    other_words = {f for f in regular if simplemma.is_known(f, "en") and lemma(f, "en") == f}
    return listed | (regular - other_words)


def _is_another_english_word(form: str, word: str) -> bool:
    import lemminflect
    from wordfreq import word_frequency

    def is_common(other: str, beside: str) -> bool:
        return bool(_NEGLIGIBLE * word_frequency(other, "en") > word_frequency(beside, "en"))

    lemmas_by_tag = lemminflect.getAllLemmas(form)
    lemmas = {name for tag in ("NOUN", "VERB") for name in lemmas_by_tag.get(tag, ())}
    if any(is_common(other, word) for other in lemmas - {form, word}):
        return True
    # Most regular forms are listed as nouns too. "meetings" shows a real one, "runnings" does not.
    if form.endswith(("ing", "ed")):
        return form in lemmas and is_common(f"{form}s", form)
    if form in (f"{word}s", f"{word}es", f"{word[:-1]}ies"):
        return lemma(form, "en") == form and form in lemmas
    return form in lemmas


class WordFinder:
    """Finds words and phrases, in any letter case.

    A word is also found in the `forms` that the user lists for it. With `inflected`, it is found
    in the dictionaries' forms too; without, only as a frequency table spells it.
    """

    def __init__(
        self,
        words: Iterable[str],
        language: str,
        forms: Mapping[str, Sequence[str]] | None = None,
        inflected: bool = True,
    ) -> None:
        self.language, self._inflected, self._forms = language, inflected, forms or {}
        self._fold = folded if inflected else spelling
        # The words form a trie. A path is the folded tokens of a word, each called a part.
        self._words: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._prefixes: set[tuple[str, ...]] = set()
        # The parts that a token in a text can stand for, by its folded form and by its lemma.
        self._by_form: dict[str, set[str]] = defaultdict(set)
        self._by_lemma: dict[str, set[str]] = defaultdict(set)
        self._has_joined_words = False
        self.may_doubt = inflected or language in SEGMENTED  # Otherwise `doubt` gives None.
        self._cached_look_up = lru_cache(200_000)(self._look_up)
        for word in words:
            for form in word, *self._forms.get(word, ()):
                self._add(word, clean(form).translate(_PLAIN_MARKS))

    def find(self, text: str) -> dict[str, list[Span]]:
        """The spans of each word that the text has, in order."""
        text = text.translate(_PLAIN_MARKS)
        no_start = {match.start() for match in _NO_START.finditer(text)}
        no_end = {match.start() for match in _NO_END.finditer(text)}
        occurrences: dict[str, list[Span]] = {}
        for span, words in sorted(self._matches(text), key=itemgetter(0)):
            if span[0] in no_start or span[1] in no_end:
                continue
            for word in words:
                if word not in occurrences:
                    occurrences[word] = [span]
                elif occurrences[word][-1][1] <= span[0]:
                    occurrences[word].append(span)
        return occurrences

    def doubt(self, text: str, span: Span, word: str) -> tuple[str, str] | None:
        """Why a span from `find` may not be a use of `word`, and what is written there; or None.

        Searches of corpora ask this. A user who gives `(text, word)` knows that the word is there.
        """
        written, language = text[slice(*span)], self.language
        listed = self._forms.get(word)
        if listed is None and language in SEGMENTED:
            other = _other_segments(text, span, language)
            return ("forms that are part of another word", other) if other else None
        if not self._inflected or written in (word, *(listed or ())):
            return None
        if listed is not None:
            key = self._fold(written, language)
            alike = [form for form in (word, *listed) if self._fold(form, language) == key]
            if all(differs_by_case(written, form, language) for form in alike):
                return "forms that you did not list", written
        elif _WORD.fullmatch(written) and (
            differs_by_case(written, word, language) or is_another_word(written, word, language)
        ):
            return "forms that are also other words; list a word's forms to count them", written
        return None

    def _add(self, word: str, form: str) -> None:
        if not 0 < len(form) <= LONGEST_WORD:
            return
        splits = [_TOKEN.findall(form)]
        if self._inflected and _JOINED.fullmatch(form):  # A dictionary may have it only whole.
            splits.append([form])
            self._has_joined_words = True
        for tokens in splits:
            path = tuple(self._fold(token, self.language) for token in tokens)
            self._words[path].append(word)
            self._prefixes.update(path[:n] for n in range(1, len(path)))
            for token, part in zip(tokens, path, strict=True):
                self._by_form[part].add(part)
                if self._inflected and token[0].isalpha():
                    for key in listed_forms(token, self.language):
                        self._by_form[key].add(part)
                    for key in lemma_spellings(token, self.language):
                        self._by_lemma[key].add(part)

    def _look_up(self, token: str) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        """The parts that `token` is a form of, the words that it spells by itself, and
        whether a phrase can start with it."""
        parts = self._by_form.get(self._fold(token, self.language), set())
        if self._by_lemma:
            parts = parts | self._by_lemma.get(lemma(token, self.language), set())
        words = tuple(word for part in sorted(parts) for word in self._words.get((part,), ()))
        return tuple(parts), words, any((part,) in self._prefixes for part in parts)

    def _matches(self, text: str) -> Iterator[tuple[Span, Sequence[str]]]:
        """The span of each token or run of tokens that spells some words, and those words."""
        for token in _TOKEN_BUT_SPACE.finditer(text):
            parts, words, starts_phrase = self._cached_look_up(token[0])
            if words:
                yield token.span(), words
            if starts_phrase:
                yield from self._phrases(text, token.span(), parts)
        for joined in _JOINED.finditer(text) if self._has_joined_words else ():
            yield joined.span(), self._cached_look_up(joined[0])[1]

    def _phrases(
        self, text: str, first: Span, parts: Sequence[str]
    ) -> Iterator[tuple[Span, Sequence[str]]]:
        """The matches of several tokens that start with the token at `first`."""
        paths: list[tuple[str, ...]] = [(part,) for part in parts]
        for token in _TOKEN.finditer(text, first[1]):
            paths = [(*path, part) for path in paths for part in self._cached_look_up(token[0])[0]]
            for path in sorted(self._words.keys() & paths):
                yield (first[0], token.end()), self._words[path]
            paths = [path for path in paths if path in self._prefixes]
            if not paths:
                return


def find_word(text: str, word: str, language: str) -> list[Span]:
    """The spans of `word` and of its inflected forms in `text`, in any letter case."""
    return WordFinder([word], language).find(text).get(word, [])


@lru_cache(maxsize=16384)
def is_form(written: str, word: str, language: str) -> bool:
    """Whether `written` is `word`, or a dictionary has it as an inflection of `word`."""
    return find_word(written, word, language) == [(0, len(written))]


def spaced_words(text: str) -> list[Span]:
    """The spans of the words, in scripts that set their words apart."""
    return [match.span() for match in _WORD.finditer(text)]


def without_tag(word: str) -> str:
    """A word without a tag for its part of speech, as in SemEval's "plane_nn"."""
    return re.sub(_TAG, "", word, flags=re.IGNORECASE)


def plain_text(text: str, spans: Sequence[Span] = ()) -> tuple[str, tuple[Span, ...]]:
    """`text` with straight quotes, and without _emphasis_ or tags; and where `spans` are in it.

    These differ between editions, and a model would read them as a difference of meaning.
    """
    cuts = [match.span() for match in _MARKUP.finditer(text)] if spans else []

    def moved(offset: int) -> int:
        return offset - sum(min(offset, end) - start for start, end in cuts if start < offset)

    plain = _MARKUP.sub("", text) if "_" in text or "*" in text else text
    return plain.translate(_PLAIN_MARKS), tuple((moved(start), moved(end)) for start, end in spans)


def _other_segments(text: str, span: Span, language: str) -> str:
    """The words that the segmenter finds at `span`, if the match is an accident; or else "".

    A compound holds a use of its parts, as 中国银行 does of 银行. But 和服 is not in 和|服务员,
    and one character of a longer word is not a word.
    """
    start, end = span
    touched = [(a, b) for a, b in _segments(text, language) if a < end and start < b]
    if not touched or (touched[0][0] >= start and touched[-1][1] <= end):
        return ""
    is_in_compound = len(touched) == 1 and end - start > 1
    return "" if is_in_compound else text[touched[0][0] : touched[-1][1]]


@lru_cache(maxsize=1)
def _segments(text: str, language: str) -> list[Span]:
    return list(word_spans(text, language))
