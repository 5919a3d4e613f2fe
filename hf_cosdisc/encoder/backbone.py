"""A base model, ready to turn a Batch into hidden states."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import normalizers
from torch import nn

from hf_cosdisc.encoder import loading
from hf_cosdisc.encoder.cache import Cache, cache_folder
from hf_cosdisc.encoder.loading import LoadOptions, Source
from hf_cosdisc.encoder.network import Network, WeightWatch
from hf_cosdisc.encoder.sentence_models import (
    SentenceSettings,
    is_routed,
    is_sentence_transformer,
    load_modules,
    route_of,
)
from hf_cosdisc.encoder.states import DistributedEncoder, Encoder
from hf_cosdisc.encoder.weights import (
    Adapter,
    Fingerprint,
    fingerprint,
    has_weights_of,
    is_placed_by_owner,
    share_weights,
    weights_digest,
    with_adapters_merged,
)
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.formula.parameters import PoolingMode
from hf_cosdisc.inputs.batch import Tokenizer
from hf_cosdisc.io.forks import cached_property

# Encoder-decoder families that are also published without their decoder.
_ENCODER_HALVES = ("t5", "mt5", "umt5", "t5gemma")


class LoadedModel(ABC):
    """What a fit needs of its model to name it, check it and save it."""

    source: Source
    settings: SentenceSettings
    dense: nn.Sequential | None
    max_length: int
    dtype: torch.dtype
    _loaded_here: bool
    _trusts_code: bool

    @abstractmethod
    def _weights_and_tokenizer(self) -> tuple[nn.Module, Any]:
        """The module and the `tokenizers.Tokenizer` that identify the model."""

    @abstractmethod
    def _is_loaded_by(self, name: str, options: LoadOptions) -> bool:
        """Whether loading `name` gives a model that scores as this one does."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model, so that it can be loaded from `folder`."""

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(*self._weights_and_tokenizer())

    @cached_property
    def origin(self) -> Source:
        """Where these weights can be loaded from. It has no name if they were trained since.

        This compares only the files at hand and loads no model, so saving also asks `is_stored`.
        """
        if self._loaded_here or not self.source.name:
            return self.source
        checkpoints, (module, _) = self.source.checkpoints(), self._weights_and_tokenizer()
        for source, files in checkpoints.items():
            if has_weights_of(files, module, loading.weights_dtype(self.dtype)):
                return source
        return Source("") if checkpoints else self.source

    @cached_property
    def is_stored(self) -> bool:
        """Whether loading `origin` gives this model. One that was passed in may have changed."""
        origin = self.origin
        if self._loaded_here or not origin.name:
            return self._loaded_here
        options = LoadOptions(
            origin.revision, origin.token, "cpu", self.dtype, None, self._trusts_code
        )
        try:
            return self._is_loaded_by(origin.name, options)
        except (FileNotFoundError, InputError):
            return False

    @cached_property
    def card_languages(self) -> list[str]:
        return self.source.card_languages()


class Backbone(LoadedModel):
    """A model and its tokenizer. Objects that the caller passes in are never altered.

    `model` is a Hub id, a folder, a `transformers` model or a SentenceTransformer. One that is
    passed in keeps its dtype and device, unless `options` name others. If it has a Router, the
    Backbone is the route for `options.task`.

    Attributes:
        model: The `transformers` model, with any task head. It is what `save` writes.
        transformer: The part of it that encodes text.
        network: Runs one forward pass of the transformer.
        encoder: Runs a whole Batch through the network.
        settings: The pooling, prompts and length of a sentence model, or the defaults.
        dense: A sentence model's modules after its pooling, if they have weights.
        hub_options: For a model from the Hub, the options that load the same commit again.
    """

    hub_options: LoadOptions | None = None

    def __init__(self, model: Any, options: LoadOptions) -> None:
        self._loaded_here = isinstance(model, str | Path)
        self._trusts_code = options.trust_remote_code
        self._routed_model = None
        self._adapted: dict[bytes, Network] = {}
        self.dense = None
        source, settings, tokenizer = None, None, copy.deepcopy(options.tokenizer)
        if self._loaded_here:
            device = loading.choose_device(options.device)
            dtype = loading.choose_dtype(options.dtype, device)
            options = replace(options, device=device, dtype=dtype)
            source = loading.locate(model, options.revision, options.token)
            settings = SentenceSettings.of_files(source)
            stored = loading.weights_dtype(dtype)
            model, saved_tokenizer = _load(source, settings, stored, options.trust_remote_code)
            tokenizer = tokenizer or saved_tokenizer
        if is_sentence_transformer(model):
            route = route_of(model, options.task)
            self._routed_model = model if options.task and is_routed(model) else None
            settings = SentenceSettings.of_model(model, route)
            model, tokenizer = route[0].auto_model, copy.deepcopy(route[0].tokenizer)
            later = nn.Sequential(*(m for m in route[2:] if type(m).__name__ != "Discount"))
            self.dense = share_weights(later).eval() if list(later.parameters()) else None
        if not hasattr(model, "config") or tokenizer is None:
            raise InputError(
                "The model must be a Hub id, a folder, a SentenceTransformer, or a transformers "
                "model together with tokenizer=."
            )
        self._take_model(model, options)
        self.source = source or source_of(model, options)
        self._take_tokenizer(tokenizer, settings or SentenceSettings.of_files(self.source))
        try:
            self.network = self.network_of(self.transformer)
        except InputError:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"{type(self.transformer).__name__} gives no hidden states for text alone "
                f"({first_line(error)}). Use a text model, or pass this one's text encoder."
            ) from error
        if self.dense is not None:
            watched = nn.ModuleList([self.network.module, self.dense.to(self.device)])
            self.network.watch = WeightWatch(watched)
        self.encoder = Encoder(self.network)

    def _take_model(self, model: Any, options: LoadOptions) -> None:
        """Make a copy that shares the weights, on the device and in the dtype that are wanted."""
        # An offloaded model's weights are on no device until it runs, so its hooks are asked.
        hooks = (getattr(module, "_hf_hook", None) for module in model.modules())
        devices = (getattr(hook, "execution_device", None) for hook in hooks)
        model_device = next((device for device in devices if device is not None), model.device)
        self.device = loading.choose_device(options.device or model_device)
        self.dtype = model.dtype
        if options.dtype:
            self.dtype = loading.choose_dtype(options.dtype, self.device)
        self.model = with_adapters_merged(model)
        self.transformer = text_encoder(self.model)
        if not is_placed_by_owner(model):
            if model.dtype != (dtype := loading.weights_dtype(self.dtype)):
                self.model.to(dtype)
            self.transformer.to(self.device)  # Moved once, so that every network shares it.
        elif (self.device, self.dtype) != (loading.choose_device(model_device), model.dtype):
            raise InputError(
                "A quantised or offloaded model runs as it is: give no device or dtype."
            )

    def _take_tokenizer(self, tokenizer: Any, settings: SentenceSettings) -> None:
        """Set up the tokenizer with the model's maximum length and letter case."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"{self.source.name} has no fast tokenizer, which offsets need.")
        stated_length = settings.max_length or tokenizer.model_max_length
        self.max_length = _max_length(self.transformer, stated_length)
        self.settings = replace(settings, max_length=self.max_length)
        if settings.lower_case:
            backend = tokenizer.backend_tokenizer
            steps = [normalizers.Lowercase(), backend.normalizer]
            backend.normalizer = normalizers.Sequence([s for s in steps if s is not None])
        self.tokenizer = Tokenizer(tokenizer, self.max_length)

    def check_options(self, options: LoadOptions) -> None:
        """Raise InputError for options that ask for another model than this loaded one."""
        dtype = options.dtype and loading.choose_dtype(options.dtype, self.device)
        differs = {
            "device": options.device and loading.choose_device(options.device) != self.device,
            "dtype": dtype and dtype != self.dtype,
            "revision": options.revision not in (None, self.source.revision),
            "tokenizer": options.tokenizer is not None,
        }
        if names := " and ".join(name for name, is_other in differs.items() if is_other):
            raise InputError(
                f"The model given is loaded already, so it keeps its {names}. To change that, "
                "give its name or folder."
            )

    def route(self, task: str) -> "Backbone":
        """The Backbone for another task. It is this one unless the model has a Router."""
        if self._routed_model is None:
            return self
        options = LoadOptions(self.source.revision, self.source.token, self.device, self.dtype)
        return Backbone(self._routed_model, replace(options, task=task))

    def network_of(self, encoder: nn.Module) -> Network:
        """A Network for this model's transformer, or for a tuned copy of it."""
        tokenizer = self.tokenizer.pretrained
        probe = tokenizer.backend_tokenizer.encode("a b c").ids
        network = Network(encoder, self.device, tokenizer.pad_token_id or 0, probe)
        if self.dtype == torch.int8:
            network.quantise(tokenizer.backend_tokenizer)
        return network

    def encoder_with(self, adapter: Adapter | None) -> Encoder:
        """The encoder, with `adapter` merged into a copy of the weights. The last copy is kept."""
        if adapter is None:
            return self.encoder
        if (network := self._adapted.get(adapter.digest)) is None:
            network = self.network_of(adapter.merged_into(self.transformer))
            network.watch = self.network.watch
            self._adapted.clear()
            self._adapted[adapter.digest] = network
        return replace(self.encoder, network=network)

    def _weights_and_tokenizer(self) -> tuple[nn.Module, Any]:
        return self.transformer, self.tokenizer.pretrained.backend_tokenizer

    def _is_loaded_by(self, name: str, options: LoadOptions) -> bool:
        stored = Backbone(name, options)
        if self._routed_model is None:
            return stored._is_like(self)
        return all(stored.route(task)._is_like(self.route(task)) for task in ("query", "document"))

    def _is_like(self, other: "Backbone") -> bool:
        """Whether the weights, vocabulary and pooling of prompts agree. A fit saves the rest."""
        dense = {model.dense and weights_digest(model.dense) for model in (self, other)}
        pools_alike = self.settings.pools_prompt == other.settings.pools_prompt
        return self.fingerprint.matches(other.fingerprint) and len(dense) == 1 and pools_alike

    @cached_property
    def is_sentence_model(self) -> bool:
        """Whether sentence-transformers saved it, so that it is most likely tuned for sentences."""
        return bool(SentenceSettings.of_files(self.source).modules)

    def pooling(self) -> PoolingMode:
        """The model's own pooling, or the mean for a model that has none."""
        # sentence-transformers saves a model without any task head.
        is_headless = any(name.endswith("Model") for name in self.model.config.architectures or ())
        if self.settings.modules is None and is_headless and not self.network.is_causal:
            raise FileNotFoundError(
                f"The pooling of {self.source.name} is not cached, and the Hub is out of reach. "
                "Load it once with a connection, or give its folder."
            )
        return self.settings.pooling_mode()

    def distributed(self, cache: Cache = False) -> "Backbone":
        """A copy whose encoder shares its work among a launcher's processes, and may cache it."""
        # The cache's key is a hash of the parameters, which leaves out quantised weights.
        folder = None if is_placed_by_owner(self.model) else cache_folder(cache)
        backbone = copy.copy(self)
        backbone.encoder = DistributedEncoder(self.network, folder)
        return backbone

    def save(self, folder: Path) -> None:
        self.network.watch.check()
        if self._routed_model is not None:
            self._routed_model.save(str(folder), create_model_card=False)
            return
        with loading.quiet():
            self.model.save_pretrained(folder)
            self.tokenizer.pretrained.save_pretrained(folder)
        self.settings.save(folder, self.network.width, list(self.dense or ()))


def _load(
    source: Source, settings: SentenceSettings, dtype: torch.dtype, trust_remote_code: bool
) -> tuple[Any, Any]:
    """A `transformers` model and its tokenizer; or a composite SentenceTransformer and None."""
    if not settings.is_composite and source.file("config.json"):
        return loading.load(source, dtype, trust_remote_code)
    from sentence_transformers import SentenceTransformer

    modules, options = load_modules(source, trust_remote_code)
    return SentenceTransformer(modules=modules, device="cpu", **options).to(dtype), None


def text_encoder(model: Any) -> Any:
    """The part of a model that encodes text, without any task head or decoder."""
    if model.config.is_encoder_decoder or model.config.model_type in _ENCODER_HALVES:
        return model.encoder if hasattr(model, "encoder") else model.get_encoder()
    return model.base_model


def source_of(model: Any, options: LoadOptions) -> Source:
    name = model.name_or_path
    if name and Path(name).is_dir():
        return Source(str(Path(name).resolve()))
    return Source(name, options.revision, options.token)


def _max_length(encoder: Any, stated: int) -> int:
    """The most tokens in a window. Models with no limit state none, or a huge number."""
    positions = getattr(encoder.config, "max_position_embeddings", None) or -1
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa's family counts positions from after the padding id.
    limits = [n for n in (positions, stated) if 0 < n < 10**9]
    return int(min(*limits, 8192)) if limits else 512
