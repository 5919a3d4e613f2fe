"""An attached model: its last module, Discount, and its subclass of SentenceTransformer.

`preprocess` adds the texts' Batch to the features, under "cosdisc". Pooling takes the tokens'
weights from it, and Discount the frequencies. Saved models name this module, so it cannot move.
"""

import hashlib
import inspect
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import HfApi
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Module
from torch import Tensor

from hf_cosdisc import __version__
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.kernels import quick_linear_layers
from hf_cosdisc.encoder.loading import LoadOptions, quiet
from hf_cosdisc.encoder.sentence_models import SETTINGS, is_routed, route_of
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.fit import Fit, signature
from hf_cosdisc.fits.format import FITS, check_replaceable, fits_in, read_fit, write_fit
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.fits.sharing import open_for_attached_model, publishing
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

logger = logging.getLogger(__name__)

_ENCODE = inspect.signature(SentenceTransformer.encode)
_PUSH = inspect.signature(SentenceTransformer.push_to_hub)
# Words that the table lacks are reported only for this many, or a search would warn at odd queries.
_MIN_WORDS_FOR_WARNING = 100


class Discount(Module):
    """Pools, transforms, normalises and divides by α, in place of Pooling and Normalize.

    A model with a Dense or Router module keeps all its modules, and this one comes after them.
    `pooling_mode` and `include_prompt` record the original Pooling module's settings.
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
        """Make what `SentenceTransformer(folder)` loads an attached model, from release 6 on.

        A saved model cannot name its own class, and a module sees neither the texts nor the options
        of `encode`. So this one route changes the class of the new object, inside its constructor.
        """
        if not isinstance(model, DiscountedSentenceTransformer):
            model.__class__ = DiscountedSentenceTransformer
            model._set_up()

    def save(self, output_path: str, *args: Any, **kwargs: Any) -> None:
        """The fit goes beside the weights, where `CosDisc.from_pretrained` finds it too."""
        fit, root = self.fit, Path(output_path).resolve().parent
        card = render_card(fit)
        write_fit(fit.named(str(root)), root, card)
        self.save_config(output_path)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", **kwargs: Any) -> "Discount":
        hub_options = ("token", "cache_folder", "revision", "local_files_only")
        options = {key: kwargs[key] for key in hub_options if key in kwargs}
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

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._set_up()

    def _set_up(self) -> None:
        """Adapt the stock modules to the Discount, check the fit, and name the model."""
        self._pipelines: dict[str | None, tuple[object, Pipeline]] = {}
        # Release 5 saves the class's name here, and loads any other name without its modules.
        self.model_type = "SentenceTransformer"
        discount, fit = self.discount, self.discount.fit
        for module in self.modules():
            if hasattr(module, "auto_model"):
                module.unpad_inputs = False
                keep_special_tokens_apart(module.tokenizer.backend_tokenizer)
            elif hasattr(module, "pooling_mode") and module is not discount:
                module.register_forward_hook(_pool)
        pipeline = self._pipeline()
        backbone = pipeline.backbone
        if not discount.allow_mismatch:
            fit.check_model(backbone.source.name, backbone.fingerprint)
        # MTEB files its results under this name and revision.
        line = signature(backbone, fit, pipeline.preprocessor.prompt)
        revision = hashlib.sha256(line.encode()).hexdigest()[:10]
        base = fit.hub_model if "/" in (fit.hub_model or "") else "local/model"
        self.model_card_data.model_name = f"{base}-cosdisc-{fit.name}-{revision}"
        self.model_card_data.base_model_revision = revision
        if fit.parameters.has_discount:
            self.similarity_fn_name = "dot"

    def _pipeline(self, task: str | None = None) -> Pipeline:
        """The fit on the route for `task`. It is built again if the model is moved or cast."""
        fit, task = self.discount.fit, task if is_routed(self) else None
        transformer = route_of(self, task)[0]
        weights = next(transformer.parameters())
        state = weights.data_ptr(), weights.dtype, transformer.max_seq_length, fit
        if task in self._pipelines:
            earlier_state, earlier = self._pipelines[task]
            if earlier_state == state:
                return earlier
            earlier.backbone.network.watch.check()  # A new watch would not see earlier training.
        with torch.inference_mode(False):
            backbone = Backbone(self, LoadOptions(task=task))
        if task:  # Another route may have another encoder, and pool otherwise.
            fit = fit.with_parameters(layers=(backbone.network.depth,), pooling=backbone.pooling())
        fit.check_shape(backbone)
        pipeline = Pipeline(backbone, fit)
        self._pipelines[task] = state, pipeline
        return pipeline

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle builds its own pipelines, on its own weights."""
        return {**super().__getstate__(), "_pipelines": {}}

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
        options = _ENCODE.bind(self, *args, **kwargs).arguments
        if options.get("normalize_embeddings"):
            self._refuse_if_scaled("normalize_embeddings=True")
        if (options.get("truncate_dim") or self.truncate_dim or torch.inf) < self.discount.width:
            self._refuse_if_scaled("truncate_dim")
        if options.get("precision") not in (None, "float32"):
            self._refuse_if_scaled(f"precision={options['precision']!r}")
        pipeline, inputs = self._pipeline(), options["inputs"]
        language = pipeline.fit.lexicon.language
        if kwargs.get("language") is not None:
            if not isinstance(kwargs["language"], str):
                raise InputError("An attached model takes one language for each call.")
            language = language_code(kwargs["language"])
        sample = inputs[:: len(inputs) // 100 + 1] if isinstance(inputs, list) else inputs
        uses = [Use(text, (), language) for text in _texts_in(sample)]
        check_languages(pipeline.backbone, pipeline.fit, uses, strict=False)
        if pipeline.preprocessor.has_targets:
            if options.get("output_value") == "token_embeddings":
                raise InputError(
                    "A word-level model gives one vector for each text, and no tokens."
                )
            if not all(isinstance(item, str) for item in inputs):
                raise InputError("Give each use as one text with its word marked: <t>word</t>.")
            pipeline.preprocessor.parse(inputs)  # Errors here number the rows as the user does.
        return super().encode(*args, **kwargs)

    def preprocess(
        self,
        inputs: Sequence[Any],
        prompt: str | None = None,
        language: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """The stock features, and under "cosdisc" the Batch and its tokens' rows among them."""
        if not len(inputs):
            return {}
        pipeline = self._pipeline(kwargs.get("task"))
        pipeline.backbone.network.watch.check()
        prompt = prompt or pipeline.fit.parameters.prompt
        level = replace(pipeline.preprocessor, prompt=prompt or "")
        code = language_code(language) if language else level.lexicon.language
        if isinstance(level, SentenceLevel):
            features = super().preprocess(inputs, prompt, **self._tokenizer_options(level, kwargs))
            for name, values in features.items():
                if isinstance(values, list):  # NumPy converts these faster than the tokenizer.
                    features[name] = torch.from_numpy(np.array(values, np.int64))
            batch, rows = _batch_of(level, inputs, code, features)
            if batch.token_type:
                ids = features["input_ids"]
                features["token_type_ids"] = torch.full_like(ids, batch.token_type)
        else:
            features, batch, rows = {}, level.batch(level.parse(inputs, code)), None
        for problem in batch.problems.values():  # One odd document must not end an indexing run.
            logger.warning("A vector means little: %s", problem)
        if level.parameters.weighting or level.parameters.has_discount:
            batch.frequencies.check_coverage(least=_MIN_WORDS_FOR_WARNING)
        return {**features, "cosdisc": (batch, rows)}

    def forward(self, input: dict[str, Any], **kwargs: Any) -> Any:
        """At level "word" the Pipeline runs the model, since the stock pass would truncate."""
        pipeline = self._pipeline()
        if pipeline.preprocessor.has_targets:
            batch, _ = input["cosdisc"]
            return {"sentence_embedding": pipeline.embed(batch)}
        with quick_linear_layers(pipeline.backbone.device, pipeline.backbone.network.width):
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
        self._pipeline().backbone.network.watch.check()
        check_replaceable(root / FITS / fit.name, fit.named(str(root.resolve())).base_model)
        with writing(root), draft_in(root, "model") as draft:
            with quiet():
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
        options = _PUSH.bind(self, *args, **kwargs).arguments
        api, repo_id = HfApi(token=options.get("token")), options["repo_id"]
        exist_ok = options.get("exist_ok") or options.get("create_pr", False)
        private, revision = options.get("private"), options.get("revision")
        with publishing(repo_id):
            open_for_attached_model(api, self.discount.fit, repo_id, private, exist_ok, revision)
            return SentenceTransformer.push_to_hub(**options | {"exist_ok": True})

    def _tokenizer_options(self, level: SentenceLevel, options: dict[str, Any]) -> dict[str, Any]:
        """`options`, with special tokens read as text unless a prompt or a template uses them."""
        transformer = route_of(self, options.get("task"))[0]
        if "message" in transformer.modality_config:
            return options
        split = not level.tokenizer.has_special_tokens(level.prompt)
        transformer.tokenizer.split_special_tokens = split  # Release 5.4 drops a call's options.
        processing = options.get("processing_kwargs") or {}
        text = {**processing.get("text", {}), "split_special_tokens": split}
        common = {**processing.get("common", {}), "return_tensors": None}
        return options | {"processing_kwargs": {**processing, "text": text, "common": common}}

    def _refuse_if_scaled(self, option: str) -> None:
        """Raise InputError if α is in the length of the vectors, which `option` would change."""
        if self.discount.fit.parameters.has_discount:
            raise InputError(
                f"{option} would erase the discount, which is in the vectors' length. Leave it "
                "out, and score with model.similarity or a dot product. For a cosine-only "
                "store, see hf_cosdisc.SearchForms."
            )


def _pool(module: Module, _: object, features: dict[str, Any]) -> None:
    """Pool under the Batch's weights. As a hook, this overrules a stock Pooling module."""
    batch, rows = features["cosdisc"]
    states = features["token_embeddings"]
    pooled = pool([states.flatten(0, 1)], rows, batch.window_lengths, batch.weights)[:, 0]
    features["sentence_embedding"] = pooled if isinstance(module, Discount) else pooled.to(states)


def _batch_of(
    level: SentenceLevel, inputs: Sequence[object], language: str, features: Any
) -> tuple[Batch, Tensor]:
    """The Batch of what the model has tokenised, and its tokens' rows in the flattened features."""
    parts = [_texts_in(item) for item in inputs]
    texts = [level.prompt + " ".join(item_texts) for item_texts in parts]
    mask = features["attention_mask"].bool()
    if features.get("modality", "text") == "text":
        padded = _padded_tokens(level, features.encodings, parts, texts)
    elif level.parameters.weighting:
        raise InputError("This model wraps texts in a chat template, so words cannot be weighted.")
    else:  # Offsets would count the template's characters, and only a weighting needs them.
        zeros = np.zeros(mask.numel(), int)
        padded = Tokens(zeros, zeros, zeros, zeros.astype(bool), zeros, zeros[:0])
    rows = mask.flatten().nonzero()[:, 0]
    windows = padded.taken(rows.numpy(), mask.sum(1).numpy())
    tokenized = level.annotated(windows, np.arange(len(texts)), texts, [language] * len(texts))
    return tokenized.weighted_batch(level.parameters.weighting), rows


def _texts_in(item: object) -> list[str]:
    """The texts of an input: a text, a pair of texts, or either under the key "text"."""
    if isinstance(item, str):
        return [item]
    if isinstance(item, Mapping):
        return _texts_in(item.get("text", item.get("content")))
    return [text for part in item for text in _texts_in(part)] if isinstance(item, Sequence) else []


def _padded_tokens(
    level: SentenceLevel, encodings: Any, parts: list[list[str]], texts: list[str]
) -> Tokens:
    """The tokens with their padding. Offsets in a pair's second text continue from its first."""
    tokenizer = level.tokenizer
    tokens = tokenizer.tokens_of(encodings, texts)
    shifts = np.zeros((len(texts), len(encodings[0])), int)
    for row, item_texts in enumerate(parts):
        if len(item_texts) == 2:
            is_second = np.array(encodings[row].sequence_ids) == 1
            shifts[row, is_second] = len(level.prompt) + len(item_texts[0]) + 1
    is_added = np.isin(tokens.ids, [*tokenizer.head, *tokenizer.tail])
    starts, ends = tokens.starts + shifts.ravel(), tokens.ends + shifts.ravel()
    return replace(tokens, starts=starts, ends=ends, special=is_added & (starts == ends))
