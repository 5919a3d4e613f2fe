import functools
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_XET"] = "1"

import huggingface_hub
import pytest
import torch
from hypothesis import settings

from hf_cosdisc import CosDisc
from hf_cosdisc.cli.main import main
from hf_cosdisc.encoder.loading import locate
from hf_cosdisc.fits import languages
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.formula.discount import ExponentialDiscount, Line, PaperDiscount
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.frequency.lexicon import Lexicon
from hf_cosdisc.frequency.table import FrequencyTable
from tests.support import tiny
from tests.support.hub_server import Hub

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

if os.environ.get("COSDISC_DEVICE") == "cpu":  # The models that tests load themselves follow it.
    torch.backends.mps.is_available = lambda: False

OPTIONAL_MODELS = {
    "facebook/bart-large-mnli",
    "FacebookAI/roberta-large",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-mpnet-base-v2",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if "pretrained" in item.fixturenames:
            item.add_marker("real_model")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COSDISC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def small_default(monkeypatch):
    """Unless all models are wanted, BERT stands in for the metric's large default."""
    if not os.environ.get("COSDISC_ALL_MODELS"):
        monkeypatch.setattr(languages, "ENGLISH_TOKENS", languages.ENGLISH)


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The folder of a tiny BERT."""
    return tiny.build(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def other_base(tmp_path_factory):
    """The same vocabulary and shape, with other weights."""
    return tiny.build(tmp_path_factory.mktemp("other"), seed=1)


@pytest.fixture(scope="session")
def table():
    """Each word is a fifth rarer than the one before it."""
    return FrequencyTable.from_counts({w: round(1e7 * 0.8**n) for n, w in enumerate(tiny.WORDS)})


@pytest.fixture(scope="session")
def models(base, table):
    """A fit of each kind, with every step on, set by hand."""
    random = torch.Generator().manual_seed(0)

    def fitted(level, method, **parameters):
        model = CosDisc.plain(base, level=level)
        lexicon = Lexicon("en", {"en": table}, {"en": frozenset({"the", "go"})})
        fit = replace(model.fit, method=method, lexicon=lexicon).with_parameters(**parameters)
        if method == "calibrated":
            mean, scale = torch.rand(2, len(fit.parameters.layers), 32, generator=random)
            axes = torch.linalg.qr(torch.randn(32, 4, generator=random))[0]
            transform = Transform(mean - 0.5, scale + 0.5).rescaled(
                axes, torch.tensor([0.5, 1.5, 2, 0.8])
            )
            fit = replace(fit, transform=transform)
        return CosDisc(model.backbone, fit)

    verdict, weighting = Calibration(1.0, 8, 0.9, 0.85), Weighting(0.01, 0.2, 0.1)
    lines = PaperDiscount(stop=Line(0.005, 1), other=Line(0.004, 5))
    curve = ExponentialDiscount(0.02, -12, -24, -3)
    return {
        "word": fitted("word", "calibrated", layers=(2, 3), discount=curve, calibration=verdict),
        "word-paper": fitted("word", "paper", token_type=1, discount=lines, calibration=verdict),
        "sentence": fitted("sentence", "calibrated", weighting=weighting),
        "sentence-paper": fitted("sentence", "paper", discount=lines),
        "tokens": fitted("tokens", "calibrated", layers=(3,), weighting=weighting, discount=curve),
    }


@pytest.fixture(scope="session")
def model(models):
    return models["word"]


@pytest.fixture(scope="session")
def saved(models, tmp_path_factory):
    """A folder with all of `models`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("saved")
    for fitted in models.values():
        fitted.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def pretrained():
    """Checks that a Hub model can be had, and returns its name.

    With COSDISC_ALL_MODELS set, no test skips for want of a model.
    """
    required = os.environ.get("COSDISC_ALL_MODELS")

    @functools.cache
    def check(name):
        if name in OPTIONAL_MODELS and not required:
            pytest.skip(f"set COSDISC_ALL_MODELS=1 to download {name} too")
        try:
            locate(name)
        except FileNotFoundError:
            if required:
                raise
            pytest.skip(f"{name} is not cached and the Hub cannot be reached")
        return name

    return check


@pytest.fixture(scope="session")
def bert(pretrained):
    return CosDisc.from_pretrained(pretrained("google-bert/bert-base-uncased"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("COSDISC_DATA"):
        pytest.skip("COSDISC_DATA does not name a folder of public data")
    return Path(os.environ["COSDISC_DATA"])


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def cosdisc(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main(list(map(str, arguments)))
            status = 0
        except SystemExit as stop:
            status = stop.code
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run


@pytest.fixture
def python(tmp_path):
    """Runs Python in a new process, away from the checkout."""

    def run(*arguments, check=True, **environment):
        command, env = [sys.executable, *map(str, arguments)], os.environ | environment
        text = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
        done = subprocess.run(command, **text, env=env, cwd=tmp_path, timeout=600)
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run


@pytest.fixture
def torchrun(python):
    """Runs a script in two processes, which talk over the loopback interface."""
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    launch += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return functools.partial(python, *launch, **loopback, CUDA_VISIBLE_DEVICES="")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A local Hub, with the real clients pointed at it and at an empty cache."""
    import datasets

    server, constants = Hub(), huggingface_hub.constants
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    # huggingface_hub 0.36 downloads by its own copy of the template.
    copy = "huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE"
    monkeypatch.setattr(copy, template, raising=False)
    # transformers 5 keeps a client. transformers 4 keeps its own copy of two settings.
    patched = {
        "_hf_api": None,
        "_is_offline_mode": False,
        "TRANSFORMERS_CACHE": constants.HF_HUB_CACHE,
    }
    for name, value in patched.items():
        monkeypatch.setattr(f"transformers.utils.hub.{name}", value, raising=False)
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", server.url)
    files = server.url + "/datasets/{repo_id}/resolve/{revision}/{path}"
    monkeypatch.setattr(datasets.config, "HUB_DATASETS_URL", files)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    assert huggingface_hub.HfApi().endpoint == server.url
    assert huggingface_hub.hf_hub_url("me/fit", "config.json").startswith(server.url)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def set_offline(monkeypatch):
    """Switches offline mode. huggingface_hub 0.36 reads it only as it opens a session."""
    reset = getattr(huggingface_hub.utils, "reset_sessions", lambda: None)

    def switch(offline):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
        monkeypatch.setattr("transformers.utils.hub._is_offline_mode", offline, raising=False)
        reset()

    yield switch
    reset()
