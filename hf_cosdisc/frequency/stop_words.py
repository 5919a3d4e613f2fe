"""Stop-word lists."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from hf_cosdisc.errors import InputError, as_list
from hf_cosdisc.frequency.word_list import read_word_list
from hf_cosdisc.frequency.words import language_code, language_name, languages_with_names, spelling

StopWords = Mapping[str, frozenset[str]]
StopList = str | Path | Iterable[str] | None
StopChoice = StopList | Mapping[str, StopList]


def choose_stop_words(
    choice: StopChoice, languages: Iterable[str], required: bool = True
) -> StopWords:
    """The lists, by language, that `choice` stands for.

    None is scikit-learn's list for English and NLTK's for other languages; "nltk" is all of
    NLTK's lists. Otherwise it is a file, a collection of words, or a mapping from languages to
    any of these. Unless `required`, a default list that is not installed is left empty.
    """
    if isinstance(choice, Mapping):
        own = {language_code(tag): value for tag, value in choice.items()}
        return {
            language: choose_stop_words(own.get(language), [language], required)[language]
            for language in {*languages, *own}
        }
    if isinstance(choice, str) and choice == "nltk":
        return {code: _nltk(code, True) for code in {*languages, *languages_with_names()}}
    if choice is None:
        return {code: _sklearn() if code == "en" else _nltk(code, required) for code in languages}
    if isinstance(choice, str) and choice in ("none", "sklearn"):
        choice = _sklearn() if choice == "sklearn" else ()
    elif isinstance(choice, str | Path):
        choice = read_word_list(choice)
    listed = as_list(choice, "stop words")
    if not all(isinstance(word, str) for word in listed):
        raise InputError("Stop words must all be text.")
    return {code: frozenset(spelling(word, code) for word in listed) for code in languages}


def _sklearn() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS)


def _nltk(language: str, required: bool) -> frozenset[str]:
    from nltk.corpus import stopwords

    name = language_name(language)
    try:
        listed = stopwords.words(name) if name and name in stopwords.fileids() else []
    except LookupError:
        if not required:
            return frozenset()
        raise InputError(
            "NLTK's stop-word lists are not installed. Run `python -m nltk.downloader stopwords`, "
            'or give stop words of your own, or "none".'
        ) from None
    return frozenset(spelling(word, language) for word in listed)
