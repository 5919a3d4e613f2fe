"""The sentence-transformers module, and the model that keeps its discount intact."""

import hashlib
import inspect
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from huggingface_hub import HfApi
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Module
from torch import Tensor

from hf_cosdisc import __version__
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import LoadOptions
from hf_cosdisc.encoder.network import quick_linear_layers
from hf_cosdisc.encoder.sentence_models import SETTINGS, is_routed, route_of
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import FITS, fits_in, read_fit, write_fit
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.sharing import open_repository, publishing
from hf_cosdisc.formula.transform import pool
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.inputs.batch import (
    Batch,
    Tokens,
    for_alpha,
    keep_special_tokens_apart,
)
from hf_cosdisc.inputs.levels import SentenceLevel
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.io.files import draft_in, writing
from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)


def batch_of(
    level: SentenceLevel, inputs: Sequence[object], language: str, features: Any
) -> tuple[Batch, Tensor]:
    """The Batch for `inputs`, and where its pieces are in the flattened `features`.

    Any lists among the features become tensors.
    """
    parts = [texts_in(item) for item in inputs]
    texts = [level.prompt + " ".join(own) for own in parts]
    for name, values in features.items():
        if isinstance(values, list):  # NumPy makes tensors several times sooner than a tokenizer.
            features[name] = torch.from_numpy(np.array(values, np.int64))
    mask = features["attention_mask"].bool()
    if features.get("modality", "text") == "text":
        pieces = _placed(level, features.encodings, parts, texts)
    elif level.parameters.weighting:
        raise InputError("This model wraps texts in a chat template, so words cannot be weighted.")
    else:  # Offsets would count the template's characters, and only weights need them.
        nothing = np.zeros(mask.numel(), int)
        pieces = Tokens(nothing, nothing, nothing, nothing > 0, nothing, nothing[:0])
    rows = mask.flatten().nonzero()[:, 0]
    windows = pieces.taken(rows.numpy(), mask.sum(1).numpy())
    languages = [language] * len(texts)
    unweighted = level.annotated(windows, np.arange(len(texts)), texts, languages)
    return unweighted.weighted(level.parameters.weighting), rows


def texts_in(item: object) -> list[str]:
    """The texts of an input: a text, a pair of texts, or either under the key "text"."""
    if isinstance(item, str):
        return [item]
    if isinstance(item, Mapping):
        return texts_in(item.get("text", item.get("content")))
    return [text for own in item for text in texts_in(own)] if isinstance(item, Sequence) else []


def _placed(
    level: SentenceLevel, encodings: Any, parts: list[list[str]], texts: list[str]
) -> Tokens:
    """The padded pieces, with the second text of a pair placed after the first."""
    tokenizer = level.tokenizer
    pieces = tokenizer.tokens_of(encodings, texts)
    shift = np.zeros((len(texts), len(encodings[0])), int)
    for row in (row for row, own in enumerate(parts) if len(own) == 2):
        is_second = np.array(encodings[row].sequence_ids) == 1
        shift[row, is_second] = len(level.prompt) + len(parts[row][0]) + 1
    special = np.isin(pieces.ids, [*tokenizer.head, *tokenizer.tail]) & (
        pieces.starts == pieces.ends
    )
    moved = shift.ravel()
    return replace(pieces, starts=pieces.starts + moved, ends=pieces.ends + moved, special=special)


_ENCODE = inspect.signature(SentenceTransformer.encode)
_PUSH = inspect.signature(SentenceTransformer.push_to_hub)
# Kept outside the models, which must pickle and save without them.
_TWINS: WeakKeyDictionary[Any, dict[str | None, tuple[Any, CosDisc]]] = WeakKeyDictionary()


def _pool(module: Module, _: object, features: dict[str, Any]) -> None:
    """Pool under the fit's weights. As a hook, this overrules a stock Pooling module."""
    (batch, rows), last = features["cosdisc"], features["token_embeddings"]
    pooled = pool([last.flatten(0, 1)], rows, batch.window_lengths, batch.weights)[:, 0]
    features["sentence_embedding"] = pooled if isinstance(module, Discount) else pooled.to(last)


class Discount(Module):
    """Takes the place of pooling and normalising. `pooling_mode` records the model's own.

    A model with a Dense or Router module keeps all its modules, and this one comes after them.
    """

    forward_kwargs = {"language"}  # noqa: RUF012

    config_keys = ["fit_name", "width", "pooling_mode", "include_prompt", "allow_mismatch"]  # noqa: RUF012

    def __init__(
        self, fit: Fit, width: int, pooling_mode: Any, include_prompt: bool, allow_mismatch: bool
    ) -> None:
        super().__init__()
        self.fit, self.head, self.fit_name, self.width = fit, fit.head(), fit.name, width
        self.pooling_mode, self.include_prompt = pooling_mode, include_prompt
        self.allow_mismatch = allow_mismatch

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        if "cosdisc" not in features:
            raise InputError(
                "This module needs the text. Add it with hf_cosdisc.attach, or load a saved model "
                "with hf_cosdisc.load_sentence_transformer."
            )
        if "sentence_embedding" not in features:
            _pool(self, (), features)
        pooled, (batch, _) = features["sentence_embedding"].float(), features.pop("cosdisc")
        features["sentence_embedding"] = self.head(pooled[:, None], *for_alpha(batch.frequencies))
        return features

    def get_embedding_dimension(self) -> int:
        return self.width

    def on_model_ready(self, model: Any) -> None:
        """sentence-transformers 6 calls this, so even its own loader gives a guarded model."""
        if isinstance(model, DiscountedSentenceTransformer):
            return
        model.__class__ = DiscountedSentenceTransformer
        for module in model.modules():
            if hasattr(module, "auto_model"):
                module.unpad_inputs = False
                keep_special_tokens_apart(module.tokenizer.backend_tokenizer)
            elif hasattr(module, "pooling_mode") and module is not self:
                module.register_forward_hook(_pool)
        fit, twin = self.fit, twin_of(model)
        if not self.allow_mismatch:
            fit.check_model(twin.backbone.source.name, twin.backbone.fingerprint)
        # MTEB files its results under these two.
        revision = hashlib.sha256(twin.signature.encode()).hexdigest()[:10]
        base = fit.hub_model if "/" in (fit.hub_model or "") else "local/model"
        model.model_card_data.model_name = f"{base}-cosdisc-{fit.name}-{revision}"
        model.model_card_data.base_model_revision = revision
        if fit.parameters.has_discount:
            model.similarity_fn_name = "dot"

    def save(self, output_path: str, *args: Any, **kwargs: Any) -> None:
        """The fit goes beside the weights, where `CosDisc.from_pretrained` finds it too."""
        fit, root = self.fit, Path(output_path).resolve().parent
        card = render_card(fit)
        write_fit(fit.named(str(root)), root, card)
        self.save_config(output_path)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", **kwargs: Any) -> "Discount":
        hub = ("token", "cache_folder", "revision", "local_files_only")
        options = {key: kwargs[key] for key in hub if key in kwargs}
        try:
            config = cls.load_config(model_name_or_path, subfolder, **options)
        except json.JSONDecodeError:
            config = {}
        folder = cls.load_dir_path(model_name_or_path, FITS, **options)
        fits = fits_in(Path(folder).parent) if folder else {}
        if set(config) != set(cls.config_keys) or config["fit_name"] not in fits:
            raise InputError(f"The discount of {model_name_or_path} is missing or damaged.")
        return cls(read_fit(fits[config.pop("fit_name")])[0], **config)


class DiscountedSentenceTransformer(SentenceTransformer):
    """What `attach` returns: a SentenceTransformer that refuses to lose its discount."""

    @property
    def discount(self) -> Discount:
        if not isinstance(self[-1], Discount):
            raise InputError("The Discount must be the last module: a later one could erase it.")
        module: Discount = self[-1]
        return module

    @property
    def similarity_fn_name(self) -> str:
        name: str = super().similarity_fn_name
        return name

    @similarity_fn_name.setter
    def similarity_fn_name(self, value: Any) -> None:
        if getattr(value, "value", value) != "dot" and self.__dict__.get("_modules"):
            self._refuse_if_scaled(f"similarity_fn_name={value!r}")
        SentenceTransformer.similarity_fn_name.fset(self, value)

    def encode(self, *args: Any, **kwargs: Any) -> Any:
        """As `SentenceTransformer.encode`. Options that would erase a discount raise ValueError."""
        if "sentences" in kwargs:
            kwargs["inputs"] = kwargs.pop("sentences")
        given = _ENCODE.bind(self, *args, **kwargs).arguments
        if given.get("normalize_embeddings"):
            self._refuse_if_scaled("normalize_embeddings=True")
        if (given.get("truncate_dim") or self.truncate_dim or torch.inf) < self.discount.width:
            self._refuse_if_scaled("truncate_dim")
        if given.get("precision") not in (None, "float32"):
            self._refuse_if_scaled(f"precision={given['precision']!r}")
        twin, inputs = twin_of(self), given["inputs"]
        language = twin.fit.lexicon.language
        if kwargs.get("language") is not None:
            if not isinstance(kwargs["language"], str):
                raise InputError("An attached model takes one language for each call.")
            language = language_code(kwargs["language"])
        texts = texts_in(inputs[:: len(inputs) // 100 + 1] if isinstance(inputs, list) else inputs)
        uses = [Use(text, (), language) for text in texts]
        check_languages(twin.backbone, twin.fit, uses, strict=False)
        if twin.preprocessor.has_targets:
            if given.get("output_value") == "token_embeddings":
                raise InputError(
                    "A word-level model gives one vector for each text, and no tokens."
                )
            if not all(isinstance(item, str) for item in given["inputs"]):
                raise InputError("Give each use as one text with its word marked: <t>word</t>.")
            twin.preprocessor.parse(given["inputs"])  # Batches would number their bad rows anew.
        return super().encode(*args, **kwargs)

    def preprocess(
        self,
        inputs: Sequence[Any],
        prompt: str | None = None,
        language: str | None = None,
        **kwargs: Any,
    ) -> Any:
        if not len(inputs):
            return {}
        twin = twin_of(self, kwargs.get("task"))
        twin.backbone.network.watch.check()
        prompt = prompt or twin.fit.parameters.prompt
        level = replace(twin.preprocessor, prompt=prompt or "")
        code = language_code(language) if language else level.lexicon.language
        if isinstance(level, SentenceLevel):
            features = super().preprocess(inputs, prompt, **self._as_text(level, kwargs))
            batch, rows = batch_of(level, inputs, code, features)
            if batch.token_type:
                features["token_type_ids"] = torch.full_like(
                    features["input_ids"], batch.token_type
                )
        else:
            features, batch, rows = {}, level.batch(level.parse(inputs, code)), None
        for problem in batch.problems.values():  # One odd document must not end an indexing run.
            logger.warning("A vector means little: %s", problem)
        if level.parameters.weighting or level.parameters.has_discount:
            batch.frequencies.check_coverage(
                least=100
            )  # Or a search would warn at every odd query.
        return {**features, "cosdisc": (batch, rows)}

    def forward(self, input: dict[str, Any], **kwargs: Any) -> Any:
        """Words take our own pass: the stock one cuts off a late target."""
        twin = twin_of(self)
        if twin.preprocessor.has_targets:
            return {"sentence_embedding": twin.pipeline.embed(input["cosdisc"][0])}
        with quick_linear_layers(twin.backbone.device, twin.backbone.network.width):
            return super().forward(input, **kwargs)

    def save(
        self,
        path: str,
        model_name: str | None = None,
        create_model_card: bool = True,
        train_datasets: list[str] | None = None,
        safe_serialization: bool = True,
    ) -> None:
        """Save in full to a draft first, so that a failure leaves what was there."""
        root, fit = Path(path), self.discount.fit
        twin_of(self).backbone.network.watch.check()
        with writing(root), draft_in(root, "model") as draft:
            super().save(str(draft), model_name, False, train_datasets, safe_serialization)
            settings = json.loads((draft / SETTINGS).read_bytes())
            settings["requirements"] = {"hf-cosdisc": f">={__version__}"}
            (draft / SETTINGS).write_text(json.dumps(settings, indent=2), "utf-8")
            if create_model_card:
                card = render_card(fit, model_name, attached=True)
                (draft / "README.md").write_text(card, "utf-8")
            # Without modules.json, the weights would load as an undiscounted model.
            # A fit's config names its other files, so it moves after them.
            files = [file for file in draft.rglob("*") if file.is_file()]
            files.sort(key=lambda f: (f.name != "modules.json", f.name == "config.json"))
            for file in files:
                target = root / file.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """As `SentenceTransformer.push_to_hub`. `load_sentence_transformer` loads the result."""
        given = _PUSH.bind(self, *args, **kwargs).arguments
        api, private = HfApi(token=given.get("token")), given.get("private")
        exist_ok = given.get("exist_ok") or given.get("create_pr", False)
        with publishing(given["repo_id"]):
            open_repository(api, self.discount.fit, given["repo_id"], private, exist_ok)
            return SentenceTransformer.push_to_hub(**given | {"exist_ok": True})

    def _as_text(self, level: SentenceLevel, options: dict[str, Any]) -> dict[str, Any]:
        """`options`, with special tokens read as text unless a prompt or a template uses them."""
        transformer = route_of(self, options.get("task"))[0]
        if "message" in transformer.modality_config:
            return options
        own = options.get("processing_kwargs") or {}
        split = not level.tokenizer.has_special_tokens(level.prompt)
        transformer.tokenizer.split_special_tokens = split  # Release 5.4 drops a call's options.
        text = {**own.get("text", {}), "split_special_tokens": split}
        common = {**own.get("common", {}), "return_tensors": None}
        return options | {"processing_kwargs": {**own, "text": text, "common": common}}

    def _refuse_if_scaled(self, option: str) -> None:
        if self.discount.fit.parameters.has_discount:
            raise InputError(
                f"{option} would erase the discount, which is in the vectors' length. Leave it "
                "out, and score with model.similarity or a dot product. For a cosine-only "
                "store, see hf_cosdisc.SearchForms."
            )


def twin_of(model: DiscountedSentenceTransformer, task: str | None = None) -> CosDisc:
    """A CosDisc that shares the weights of a task's route, and is made anew when they move."""
    task, fit = task if is_routed(model) else None, model.discount.fit
    transformer = route_of(model, task)[0]
    first = next(transformer.parameters())
    state = first.data_ptr(), first.dtype, transformer.max_seq_length, fit
    earlier_state, twin = _TWINS.setdefault(model, {}).get(task, (None, None))
    if twin is None or earlier_state != state:
        if twin is not None:
            twin.backbone.network.watch.check()
        with torch.inference_mode(False):
            backbone = Backbone(model, LoadOptions(task=task))
        if task:  # Another route may have another encoder, and pool otherwise.
            fit = fit.with_parameters(layers=(backbone.network.depth,), pooling=backbone.pooling())
        twin = CosDisc(backbone, fit)
        _TWINS[model][task] = state, twin
    return twin
