"""The sentence-transformers module, and the model that keeps its discount intact."""

import inspect
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Module

from hf_cosdisc import __version__
from hf_cosdisc.artifact.card import render_card
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.folder import FITS, fits_in, read_fit, write_fit
from hf_cosdisc.artifact.pushing import publishing
from hf_cosdisc.encoding.backbone import Backbone, encoder_of, transformer_of
from hf_cosdisc.encoding.fingerprint import Fingerprint, fingerprint
from hf_cosdisc.encoding.network import use_fast_linear
from hf_cosdisc.errors import InputError
from hf_cosdisc.files import writing
from hf_cosdisc.formula.pooling import pool
from hf_cosdisc.integrations.features import sentence_features, with_prompt
from hf_cosdisc.pipeline import pipeline_for

SETTINGS = "config_sentence_transformers.json"
_ENCODE = inspect.signature(SentenceTransformer.encode)
# Kept outside the models, which must pickle and save without them.
_BACKBONES: WeakKeyDictionary[Any, tuple[Any, Backbone]] = WeakKeyDictionary()


def fingerprint_of(model: Any) -> Fingerprint:
    return fingerprint(encoder_of(transformer_of(model)), model.tokenizer.backend_tokenizer)


class Discount(Module):
    """Takes the place of pooling and normalising. `pooling_mode` records the model's own."""

    config_keys = ["fit_name", "width", "pooling_mode", "include_prompt", "allow_mismatch"]  # noqa: RUF012

    def __init__(
        self, fit: Fit, width: int, pooling_mode: Any, include_prompt: bool, allow_mismatch: bool
    ) -> None:
        super().__init__()
        self.pipeline, self.fit_name, self.width = pipeline_for(fit), fit.name, width
        self.pooling_mode, self.include_prompt = pooling_mode, include_prompt
        self.allow_mismatch = allow_mismatch

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        if "cosdisc_bags" not in features:
            raise InputError("This module needs the text. Use hf_cosdisc.attach(model) to add it.")
        last = features["token_embeddings"]
        own = features["cosdisc_bags"]
        bags = [[row * last.shape[1] + p for p in bag[0]] for row, bag in enumerate(own)]
        pooled = pool([last.flatten(0, 1)], bags, [bag[1] for bag in own])
        features["sentence_embedding"] = self.pipeline(pooled, features["cosdisc_alpha"])
        return features

    def get_embedding_dimension(self) -> int:
        return self.width

    def on_model_ready(self, model: Any) -> None:
        """Runs however the model was built, so even the stock loader gives a guarded model."""
        fit = self.pipeline.fit
        if not self.allow_mismatch:
            fit.check_model(transformer_of(model).name_or_path, fingerprint_of(model))
        model.__class__ = DiscountedSentenceTransformer
        model[0].unpad_inputs = False
        use_fast_linear(model[0])
        if fit.parameters.discount:
            model.similarity_fn_name = "dot"

    def save(self, output_path: str, *args: Any, **kwargs: Any) -> None:
        """The fit goes beside the weights, where `CosDisc.from_pretrained` finds it too."""
        fit, root = self.pipeline.fit, Path(output_path).resolve().parent
        card = render_card(fit)
        write_fit(fit.named(str(root)), root, card)
        self.save_config(output_path)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", **kwargs: Any) -> "Discount":
        hub = ("token", "cache_folder", "revision", "local_files_only")
        options = {key: kwargs[key] for key in hub if key in kwargs}
        config = cls.load_config(model_name_or_path, subfolder, **options)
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
        pipeline = self.discount.pipeline
        uses = pipeline.parse(given["inputs"])
        if pipeline.has_targets and given.get("output_value") == "token_embeddings":
            raise InputError("A word-level model gives one vector for each text, and no tokens.")
        if pipeline.has_targets and not all(isinstance(x, str) for x in given["inputs"]):
            raise InputError("Give each use as one text with its word marked: <t>word</t>.")
        if pipeline.fit.parameters.weighting or pipeline.fit.parameters.discount:
            pipeline.check_coverage(uses, least=20)  # A search would warn at every odd query.
        return super().encode(*args, **kwargs)

    def preprocess(self, inputs: Sequence[Any], prompt: str | None = None, **kwargs: Any) -> Any:
        if not len(inputs):
            return {}
        pipeline = self.discount.pipeline
        uses = pipeline.parse(inputs)
        if pipeline.has_targets:
            return {"cosdisc_uses": [with_prompt(use, prompt or "") for use in uses]}
        own = kwargs.pop("processing_kwargs", None) or {}
        wanted = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
        if self._needs_no_special_tokens(prompt or ""):
            wanted["split_special_tokens"] = True
        options = {**own, "text": {**own.get("text", {}), **wanted}}
        features = super().preprocess(inputs, prompt, processing_kwargs=options, **kwargs)
        skip = 0 if self.discount.include_prompt else features.get("prompt_length", 0)
        return sentence_features(pipeline, self.tokenizer, features, uses, prompt or "", skip)

    def forward(self, input: dict[str, Any], **kwargs: Any) -> Any:
        """Words take the pipeline's own pass: the stock one cuts off a late target."""
        if "cosdisc_uses" not in input:
            return super().forward(input, **kwargs)
        vectors = self.discount.pipeline.vectors(self._backbone(), input["cosdisc_uses"])
        return {"sentence_embedding": vectors}

    def save(
        self,
        path: str,
        model_name: str | None = None,
        create_model_card: bool = True,
        train_datasets: list[str] | None = None,
        safe_serialization: bool = True,
    ) -> None:
        """Save in full to a draft first, so that a failure leaves what was there."""
        root, fit = Path(path), self.discount.pipeline.fit
        with writing(root):
            root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".partial", ".", root) as name:
                draft = Path(name)
                super().save(name, model_name, False, train_datasets, safe_serialization)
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
        with publishing(args[0]):
            return super().push_to_hub(*args, **kwargs)

    def _needs_no_special_tokens(self, prompt: str) -> bool:
        """Whether all that looks like one is the user's text, and not a prompt's or template's."""
        in_prompt = prompt and any(token in prompt for token in self.tokenizer.all_special_tokens)
        return not in_prompt and "message" not in self[0].modality_config

    def _refuse_if_scaled(self, option: str) -> None:
        if self.discount.pipeline.fit.parameters.discount is not None:
            raise InputError(
                f"{option} would erase the discount, which is in the vectors' length. Leave it "
                "out, and score with model.similarity or a dot product. For a cosine-only "
                "store, see hf_cosdisc.SearchForms."
            )

    def _backbone(self) -> Backbone:
        """It shares the weights, and is made anew when the model has been moved or cast."""
        state = (self.device, self.dtype, self.max_seq_length)
        if _BACKBONES.get(self, (None,))[0] != state:
            with torch.inference_mode(False):
                own = Backbone(
                    transformer_of(self), self.tokenizer, device=self.device, dtype=self.dtype
                )
            _BACKBONES[self] = state, own
        return _BACKBONES[self][1]
