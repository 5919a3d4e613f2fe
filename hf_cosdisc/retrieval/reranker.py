"""`Reranker`: a model's own similarity, plus frequency-weighted matching of the query's words."""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypeAlias, TypedDict, overload

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, as_list, check_positive, check_rows, excerpt
from hf_cosdisc.fits.fit import signature
from hf_cosdisc.fits.languages import check_languages, check_model_knows
from hf_cosdisc.fits.sharing import Shareable
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.table import FrequencyTable, common_words_table
from hf_cosdisc.frequency.words import language_code, other_language
from hf_cosdisc.inputs.levels import TokenLevel
from hf_cosdisc.inputs.targets import Use, check_text
from hf_cosdisc.io.parts import parts
from hf_cosdisc.retrieval import index_scores, lexical
from hf_cosdisc.retrieval.contextual import CHARACTERS_AT_ONCE, ContextualMatcher
from hf_cosdisc.retrieval.lexical import RankingExplanation, explain_words
from hf_cosdisc.retrieval.retriever import DocumentCache, group_by_query
from hf_cosdisc.retrieval.setup import balanced, load_reranker

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

Pairs = Iterable[Sequence[str]] | Sequence[str]
Scores = Iterable[float] | float | Tensor | None
Devices = Device | list[str]
Pool = dict[str, object]


class Hit(TypedDict):
    corpus_id: int
    score: float
    text: NotRequired[str]


class _NoCard:
    """sentence-transformers' evaluators note their results on a model's card."""

    def set_evaluation_metrics(self, *_: object) -> None:
        pass


class Reranker(Shareable):
    """Reranks a search's candidates by the query's words, in place of a CrossEncoder.

    Args:
        encoder: The search's SentenceTransformer or its name, or a saved reranker's folder or
            Hub id.
        contextual: Also match the query's tokens in context, which runs the model over each
            candidate. A saved reranker keeps what it was made with.
        query_prompt, document_prompt: By default, the model's own.
        cache_megabytes: How much memory may hold what the model computed for recent documents.
            By default 5, or 500 with contextual matching. 0 keeps none.
        base_model: With a saved reranker, a copy of its model that is loaded already.
        The others: As for `CosDisc.from_pretrained`.

    Example:
        >>> reranker = Reranker("sentence-transformers/all-MiniLM-L6-v2")
    """

    num_labels = 1
    model_card_data = _NoCard()

    def __init__(
        self,
        encoder: "SentenceTransformer | str | Path",
        *,
        contextual: bool | None = None,
        language: str | None = None,
        frequencies: Tables = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        cache_megabytes: float | None = None,
        base_model: "SentenceTransformer | str | Path | None" = None,
        allow_mismatch: bool = False,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        trust_remote_code: bool = False,
    ) -> None:
        options = LoadOptions(revision, token, device, dtype, None, trust_remote_code)
        self.retriever, fit = load_reranker(encoder, base_model, options, allow_mismatch)
        self.backbone = self.retriever  # What Shareable saves.
        fit = fit.with_frequencies(frequencies, language and language_code(language))
        check_model_knows(self.retriever, fit, [fit.lexicon.language])
        saved = fit.parameters.reranking
        prompts = self.retriever.settings.search_prompts
        if saved:
            prompts = saved.query_prompt, fit.parameters.prompt or ""
            if contextual not in (None, saved.is_contextual):
                raise InputError(
                    f"This reranker was saved with contextual={saved.is_contextual}. For the other "
                    "kind, give the model itself."
                )
        self.prompts = (
            prompts[0] if query_prompt is None else query_prompt,
            prompts[1] if document_prompt is None else document_prompt,
        )
        fit = fit if saved else balanced(fit, self.retriever, self.prompts, bool(contextual))
        assert fit.parameters.reranking is not None
        self.settings = fit.parameters.reranking.replace(query_prompt=self.prompts[0])
        self.fit = fit.with_parameters(reranking=self.settings, prompt=self.prompts[1])
        if cache_megabytes is None:
            cache_megabytes = 500 if self.settings.is_contextual else 5
        self._cache = DocumentCache(cache_megabytes)
        self._contextual = None
        if self.settings.is_contextual:
            self._contextual = ContextualMatcher(self.retriever.backbone, self.fit, self._cache)
        self._has_checked_scores = False
        if not allow_mismatch:  # A text in no language loads the word lists before any search.
            other_language("xq " * 10, fit.lexicon.language)

    @property
    def signature(self) -> str:
        """One line that identifies the model, fit and settings behind a score."""
        return signature(self.retriever, self.fit, self.prompts[1])

    def __repr__(self) -> str:
        return f"Reranker({self.signature})"

    @property
    def device(self) -> torch.device:
        """Where the model runs."""
        return torch.device(self.retriever.encoder.device)

    def start_multi_process_pool(self, target_devices: list[str] | None = None) -> Pool:
        """Start processes that encode texts for `pool=`, as a SentenceTransformer does."""
        return dict(self.retriever.encoder.start_multi_process_pool(target_devices))

    def stop_multi_process_pool(self, pool: Pool) -> None:
        """End the processes of a pool."""
        self.retriever.encoder.stop_multi_process_pool(pool)

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        return_documents: bool = False,
        *,
        scores: Scores = None,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        device: Devices = None,
        pool: Pool | None = None,
        chunk_size: int | None = None,
    ) -> list[Hit]:
        """The documents' indices and scores, best first. Ties keep their order.

        Args:
            top_k: How many to give. By default, all.
            return_documents: Add each one's text.
            The others: As for `predict`, but the scores are always Python floats.

        Example:
            >>> reranker.rank("Who builds dams?", ["Beavers do.", "It rains."], top_k=1)
        """
        check_positive("top_k", top_k)
        texts = as_list(documents, "documents")
        reranked = self.predict(
            [(query, text) for text in texts],
            scores=scores,
            language=language,
            prompt=prompt,
            prompt_name=prompt_name,
            batch_size=batch_size,
            show_progress_bar=show_progress_bar,
            activation_fn=activation_fn,
            device=device,
            pool=pool,
            chunk_size=chunk_size,
        )
        hits = []
        for number in np.argsort(-reranked, kind="stable")[:top_k].tolist():
            hits.append(Hit(corpus_id=number, score=float(reranked[number])))
            if return_documents:
                hits[-1]["text"] = texts[number]
        return hits

    @overload
    def predict(
        self,
        inputs: Pairs,
        *,
        scores: Scores = None,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        device: Devices = None,
        pool: Pool | None = None,
        chunk_size: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: Literal[False] = False,
    ) -> np.ndarray: ...
    @overload
    def predict(
        self,
        inputs: Pairs,
        *,
        scores: Scores = None,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        device: Devices = None,
        pool: Pool | None = None,
        chunk_size: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: Literal[True],
    ) -> Tensor: ...
    def predict(
        self,
        inputs: Pairs,
        *,
        scores: Scores = None,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        device: Devices = None,
        pool: Pool | None = None,
        chunk_size: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
    ) -> np.ndarray | Tensor:
        """A score for each (query, document) pair, which depends on no other pair.

        Args:
            inputs: Pairs of texts. One pair on its own gives one number.
            scores: The model's similarity for each pair, as your index returned it. The model
                then runs only on a few pairs at first, to check that these are not distances.
            language: Whose frequencies and stems to use, if not the reranker's own language's.
            prompt, prompt_name: What goes before the queries, if not the reranker's.
            The others: As for `CrossEncoder.predict`. `apply_softmax` has no effect, since each
                pair has one score.

        Example:
            >>> reranker.predict([("Who builds dams?", "Beavers do.")])
        """
        check_positive("batch_size", batch_size)
        rows = as_list(inputs, "pairs")
        is_single = bool(rows) and isinstance(rows[0], str)
        pairs = check_rows(_checked_pair, [rows] if is_single else rows)
        query_prompt = self.retriever.settings.prompt_for(prompt, prompt_name)
        prompts = self.prompts if query_prompt is None else (query_prompt, self.prompts[1])
        encoding = {
            "batch_size": batch_size or 32,
            "show_progress_bar": bool(show_progress_bar),
            "device": device,
            "pool": pool,
            "chunk_size": chunk_size,
        }
        terms = self._terms(pairs, scores, self._language(language), prompts, encoding)
        reranked = torch.from_numpy(terms.sum(0))
        if convert_to_tensor or not convert_to_numpy:
            reranked = reranked.to(self.device)
        reranked = activation_fn(reranked) if activation_fn else reranked
        result = reranked if convert_to_tensor or not convert_to_numpy else reranked.cpu().numpy()
        return result[0] if is_single else result

    def explain(
        self, query: str, document: str, *, score: float | None = None, language: str | None = None
    ) -> RankingExplanation:
        """Which of the query's words the document matches, and what each adds to its score.

        Args:
            score, language: As `scores` and `language` are for `predict`.

        Example:
            >>> print(reranker.explain("Who builds dams?", "Beavers built this dam."))
        """
        pair, code = _checked_pair((query, document)), self._language(language)
        terms = self._terms([pair], score, code, self.prompts, {"batch_size": 32})[:, 0]
        words = explain_words(*pair, self.retriever.embeddings, self._table(code), self.settings)
        return RankingExplanation(float(terms.sum()), float(terms[0]), words, float(terms[2]))

    def _language(self, language: str | None) -> str:
        return language_code(language) if language else self.fit.lexicon.language

    def _table(self, language: str) -> FrequencyTable:
        tables = self.fit.lexicon.tables
        return tables[language] if language in tables else common_words_table(language)

    def _terms(
        self,
        pairs: list[tuple[str, str]],
        scores: Scores,
        language: str,
        prompts: tuple[str, str],
        encoding: dict[str, Any],
    ) -> np.ndarray:
        """(3, pairs) weighted terms: the similarity, the words, and contextual matching."""
        settings, terms = self.settings, np.zeros((3, len(pairs)), np.float32)
        given = None if scores is None else index_scores.as_scores(scores, len(pairs))
        if not pairs:
            return terms
        self.retriever.watch.check()
        rows_by_query = group_by_query(pairs)
        queries = [Use(query, (), language) for query in rows_by_query]
        check_languages(self.retriever, self.fit, queries, strict=False)
        if self._contextual:
            terms[0], matching = self._contextual.scores(
                pairs, prompts, language, encoding["batch_size"]
            )
            if (by_chance := settings.unrelated_matching) is not None:
                lengths = np.array([len(lexical.split_words(text)) for _, text in pairs])
                matching = by_chance + (matching - by_chance) * lexical.long_text_factor(lengths)
            terms[2] = settings.weight * matching
        if settings.matches_words:
            for query, rows in rows_by_query.items():
                terms[1, rows] = self._word_scores(query, [pairs[row][1] for row in rows], language)
        if given is not None:
            is_due = not self._has_checked_scores or index_scores.look_like_distances(
                given, terms[1]
            )
            if is_due and (
                len(given) == 1 or np.ptp(given)
            ):  # Equal scores have no order to reverse.
                sample = self._sample(pairs, given, prompts, encoding)
                self._has_checked_scores = False  # After an error, the next call is checked too.
                self._has_checked_scores = index_scores.check_similarities(
                    given, sample, settings.span
                )
            terms[0] = given
        # A reranker of format 2 always keeps the cosine from above.
        elif settings.matches_words and not (self._contextual and self.retriever.is_pooled_cosine):
            terms[0] = self.retriever.compare(pairs, prompts, self._cache, encoding)[0]
        if settings.matches_words:
            # To the model, any two texts in a script that it lacks are the same unknown tokens.
            is_unreadable = self.retriever.embeddings.is_unreadable
            for query in filter(is_unreadable, rows_by_query):
                rows = [row for row in rows_by_query[query] if is_unreadable(pairs[row][1])]
                terms[0, rows] = terms[0, rows].clip(max=settings.unrelated)
        return terms

    def _word_scores(self, query: str, documents: list[str], language: str) -> np.ndarray:
        embeddings, table, scores = self.retriever.embeddings, self._table(language), []
        for part in parts(documents, len, CHARACTERS_AT_ONCE):
            matches = lexical.match_words(query, part, embeddings, table)
            scores.append(matches.scores(self.settings.word_weights).sum(0))
        return np.concatenate(scores)

    def _sample(
        self,
        pairs: list[tuple[str, str]],
        scores: np.ndarray,
        prompts: tuple[str, str],
        encoding: dict[str, Any],
    ) -> index_scores.Sample:
        """Run the model on a few of the pairs that an index has given `scores`."""
        rows = index_scores.sample_rows(scores)
        sampled = [pairs[row] for row in rows]
        similarities, queries, documents = self.retriever.compare(
            sampled, prompts, self._cache, encoding
        )
        return index_scores.Sample(
            rows,
            similarities,
            torch.stack([queries[query] for query, _ in sampled]),
            torch.stack([documents[document] for _, document in sampled]),
        )


StoreModel: TypeAlias = "Reranker | SentenceTransformer | str | Path"


class StoreReranker:
    """Reranks one vector store's hits, for the LangChain and LlamaIndex adapters.

    It finds out from the first hits what the store's scores are, and then spares the model.
    """

    def __init__(self, model: StoreModel, top_n: int | None, min_score: float | None) -> None:
        check_positive("top_n", top_n)
        self.reranker = model if isinstance(model, Reranker) else Reranker(model)
        self.top_n, self.min_score = top_n, -np.inf if min_score is None else min_score
        self._kind: str | None = None  # "" once the scores have proved to be of no known kind.

    def rank(self, query: str, texts: list[str], scores: Sequence[object]) -> list[Hit]:
        """The best hits. `scores` has the store's score for each text, or None."""
        similarities = None
        if texts and all(isinstance(score, Real) and math.isfinite(score) for score in scores):
            similarities = self._similarities(query, texts, np.array(scores, float))
        hits = self.reranker.rank(query, texts, self.top_n, scores=similarities)
        return [hit for hit in hits if hit["score"] >= self.min_score]

    def _similarities(self, query: str, texts: list[str], scores: np.ndarray) -> np.ndarray | None:
        """The model's similarities that the scores stand for, or None if they stand for none."""
        reranker, kind, converted = self.reranker, self._kind, index_scores.conversions(scores)
        is_cosine = reranker.retriever.encoder.similarity_fn_name == "cosine"
        if kind in converted and index_scores.are_plausible(converted[kind], is_cosine):
            return converted[kind]
        if kind == "" or not np.ptp(scores):  # One value fits several kinds.
            return None
        sample = reranker._sample([(query, text) for text in texts], scores, reranker.prompts, {})
        self._kind = index_scores.store_kind(scores, sample, reranker.settings.span)
        return converted.get(self._kind)


def _checked_pair(pair: object) -> tuple[str, str]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InputError(f"expected a query and a document, got {excerpt(pair)}.")
    query, document = map(check_text, pair)
    TokenLevel.check_length(Use(query), Use(document))
    return query, document
