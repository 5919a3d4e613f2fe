"""What the dictionaries know of a word's forms: simplemma's and, for English, LemmInflect's."""

from collections import defaultdict
from functools import cache, lru_cache

from hf_cosdisc.frequency.cleaning import clean
from hf_cosdisc.frequency.table import default_table
from hf_cosdisc.frequency.words import SEGMENTED, spelling

LONGEST_WORD = 200
_DICTIONARY_CODES = {"sh": "hbs", "fil": "tl"}
_CAPITALISED_NOUNS = ("de", "lb")
# The dictionaries have these as forms of a shorter word, which they next to never are.
_LOOKALIKES = {"during", "earring", "evening", "herring", "inning", "odds", "shilling", "wicked"}
# A reading of a form counts unless it is this many times rarer than the other.
_NEGLIGIBLE = 30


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
    return {name for name in spellings if name.casefold() == folded(word, language).casefold()}


def listed_forms(word: str, language: str) -> set[str]:
    """The folded forms that are known without their lemma, the word itself among them."""
    word = folded(word, language)
    return {word, *(_english_forms(word) - _LOOKALIKES if language == "en" else ())}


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

    The dictionaries have many next to unused ones, so a lemma's own forms must be in use.
    """
    from simplemma.strategies import DEFAULT_DICTIONARY_FACTORY

    lemmas = DEFAULT_DICTIONARY_FACTORY.get_dictionary(_DICTIONARY_CODES.get(language, language))
    shares = default_table(language).counts
    of_forms: dict[str, float] = defaultdict(float)
    for form, share in shares.items():
        name = lemmas.get(form, form)
        if name != form and lemmas.get(name, name) != name:
            of_forms[name] += share
    return {name for name, share in of_forms.items() if _NEGLIGIBLE * share > shares.get(name, 0)}


@lru_cache(maxsize=8192)
def _english_forms(word: str) -> set[str]:
    """simplemma gives a form one lemma, so it misses "left" for "leave". LemmInflect has both."""
    import lemminflect
    import simplemma

    # Of nouns and verbs only: its comparatives would take "number" for "numb".
    inflections = lemminflect.getAllInflections(word)
    listed = {form for tag, forms in inflections.items() if tag[0] in "NV" for form in forms}
    regular = {
        form
        for kind in (["NOUN"] if inflections else ["NOUN", "VERB"])
        for forms in lemminflect.getAllInflectionsOOV(word, kind).values()
        for form in forms
        if len(word) > 2
    }
    # "news" is a word of its own, and no plural of "new".
    words = {f for f in regular if simplemma.is_known(f, "en") and lemma(f, "en") == f}
    return listed | (regular - words)


def _is_another_english_word(form: str, word: str) -> bool:
    import lemminflect
    from wordfreq import word_frequency

    def is_common(reading: str, beside: str) -> bool:
        return bool(_NEGLIGIBLE * word_frequency(reading, "en") > word_frequency(beside, "en"))

    readings = lemminflect.getAllLemmas(form)
    lemmas = {name for kind in ("NOUN", "VERB") for name in readings.get(kind, ())}
    if any(is_common(other, word) for other in lemmas - {form, word}):
        return True
    # Most regular forms are listed as nouns too. "meetings" shows a real one, "runnings" does not.
    if form.endswith(("ing", "ed")):
        return form in lemmas and is_common(f"{form}s", form)
    if form in (f"{word}s", f"{word}es", f"{word[:-1]}ies"):
        return lemma(form, "en") == form and form in lemmas
    return form in lemmas
