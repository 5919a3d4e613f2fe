import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import BaseFileLock
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.fits.fit import TrainingSet
from hf_cosdisc.formula.discount import ExponentialDiscount
from tests.support import tiny
from tests.support.versions import saved_by_transformers_5

PAIRS = tiny.sides(tiny.word_pairs(6))


def scores(model):
    return model.compare(*PAIRS).score.tolist()


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def edit(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))


@pytest.fixture
def folder(model, tmp_path):
    return model.save_pretrained(tmp_path / "fit")


@settings(max_examples=8)
@given(
    st.floats(-0.1, 0.1), st.dictionaries(st.text(min_size=1), st.integers(1, 10**9), min_size=1)
)
def test_save_then_load_is_the_identity(saved, tmp_path_factory, m, counts):
    model = CosDisc.from_pretrained(saved, frequencies=counts | {"bank": 5})
    model = CosDisc(
        model.backbone, model.fit.with_parameters(discount=ExponentialDiscount(m, -9, -20, -2))
    )
    loaded = CosDisc.from_pretrained(model.save_pretrained(tmp_path_factory.mktemp("fit")))
    assert (scores(loaded), loaded.signature) == (scores(model), model.signature)
    assert loaded.frequencies.counts == model.frequencies.counts


def test_level_and_method_choose_among_fits(saved, models, tmp_path):
    for kind, model in models.items():
        level, _, method = kind.partition("-")
        assert (
            CosDisc.from_pretrained(saved, level=level, method=method or None).signature
            == model.signature
        )
    models["sentence-paper"].save_pretrained(tmp_path)
    assert CosDisc.from_pretrained(tmp_path).signature == models["sentence-paper"].signature
    with pytest.raises(ValueError, match=r"has sentence-paper.*cosdisc fit .* --level word"):
        CosDisc.from_pretrained(tmp_path, level="word")
    models["tokens"].save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="Choose the level"):
        CosDisc.from_pretrained(tmp_path)


def test_a_fit_in_its_models_folder_leaves_it_alone_and_moves_with_it(saved, base, model, tmp_path):
    copy = Path(shutil.copytree(base, tmp_path / "model"))
    (copy / "README.md").write_text("mine")
    before = contents(copy)
    CosDisc.from_pretrained(saved, base_model=copy).save_pretrained(copy)
    after = contents(copy)
    assert {name: after[name] for name in after if not name.startswith("cosdisc")} == before
    assert {Path(name).suffix for name in after} == {
        ".json",
        ".md",
        ".parquet",
        ".safetensors",
    }
    assert scores(CosDisc.from_pretrained(copy.rename(tmp_path / "moved"))) == scores(model)


def test_a_model_in_a_folder_named_like_the_fits_is_found(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "cosdisc" / "my-bert")
    assert CosDisc.from_pretrained(copy).method == "unlabelled"


def test_another_model_is_refused_unless_overridden(saved, other_base):
    with pytest.raises(ValueError, match=r"for another model.*differs in the weights"):
        CosDisc.from_pretrained(saved, base_model=other_base)
    forced = CosDisc.from_pretrained(saved, base_model=other_base, allow_mismatch=True)
    assert "weights:other-" in forced.signature


def test_a_method_that_needs_labels_gets_the_command(base):
    with pytest.raises(ValueError, match=f"cosdisc fit --model {base} --level tokens --method"):
        CosDisc.from_pretrained(base, level="tokens", method="calibrated")
    with pytest.raises(FileNotFoundError, match="No such folder"):
        CosDisc.from_pretrained("./my-fti")


def test_each_truncated_or_missing_file_is_named(model, tmp_path):
    folder = model.save_pretrained(tmp_path, include_weights=True)
    for name, data in contents(folder).items():
        if name != "README.md":
            (folder / name).write_bytes(data[: len(data) // 2])
            with pytest.raises(ValueError, match=f"{Path(name).parts[0]} is damaged or truncated"):
                CosDisc.from_pretrained(tmp_path)
            (folder / name).write_bytes(data)
    next(folder.glob("*.parquet")).unlink()
    with pytest.raises(ValueError, match="parquet is missing"):
        CosDisc.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"format_version": 99}, "format_version 99.*Upgrade"),
        ({"frequencies": {"en": "../../../secret.parquet"}}, "frequencies.en"),
        ({"weights": "/etc"}, "weights"),
        ({"trust_remote_code": True}, "trust_remote_code"),
        ({"parameters": {"layers": [2, 40]}}, "needs layer 40"),
        ({"parameters": {"layers": [2]}}, "tensors do not suit"),
        (
            {"parameters": {"layers": [2, 3], "discount": {"kind": "exponential", "m": np.nan}}},
            "finite",
        ),
        ({"padding": "x" * 10_000_001}, "limit"),
    ],
    ids=range(8),
)
def test_an_edited_config_is_refused(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(ValueError, match=message):
        CosDisc.from_pretrained(folder)


def test_a_link_out_of_the_folder_is_refused(folder, tmp_path):
    table = next(folder.glob("*.parquet"))
    table.symlink_to(table.rename(tmp_path / "elsewhere.parquet"))
    with pytest.raises(ValueError, match="outside the fit's folder"):
        CosDisc.from_pretrained(folder)


def test_a_base_models_own_code_never_runs(saved, base, tmp_path):
    copy = Path(shutil.copytree(base, tmp_path / "model"))
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(
        copy,
        model_type="custom",
        auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"},
    )
    with pytest.raises(ValueError, match="pass trust_remote_code=True"):
        CosDisc.from_pretrained(saved, base_model=copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("failing", range(4))
def test_a_full_disk_leaves_the_earlier_fit(folder, monkeypatch, failing):
    before, calls = contents(folder), iter(range(99))
    newer = CosDisc.from_pretrained(folder, frequencies={"bank": 1})

    def sync(_):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match=r"No space left.*unchanged"):
        newer.save_pretrained(folder.parents[1])
    assert contents(folder) == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_save_killed_at_any_step_leaves_one_whole_fit(model, folder):
    newer, outcomes = CosDisc.from_pretrained(folder, frequencies={"bank": 1}), []
    for fatal in range(6):
        if not (child := os.fork()):
            rename, calls = os.replace, iter(range(99))
            os.replace = lambda *paths: os._exit(9) if next(calls) == fatal else rename(*paths)  # noqa: B023
            try:
                newer.save_pretrained(folder.parents[1])
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        outcomes.append(CosDisc.from_pretrained(folder).signature)
    assert (outcomes[0], outcomes[-1]) == (model.signature, newer.signature)
    assert set(outcomes) == {model.signature, newer.signature}
    assert len(contents(folder.parent)) == 4


def test_users_text_stays_text_in_the_card(model, tmp_path):
    data = (TrainingSet(name="a", rows=1, licence="<script>|[x](y)\n# Title"),)
    card = (
        CosDisc(model.backbone, model.fit.with_record(data=data)).save_pretrained(tmp_path)
        / "README.md"
    ).read_text("utf-8")
    assert r"&lt;script>\|\[x\](y) # Title" in card


@saved_by_transformers_5
def test_format_version_1_still_loads_with_the_same_scores():
    root = Path(__file__).with_name("format_1")
    for case in json.loads((root / "scores.json").read_text("utf-8")):
        model = CosDisc.from_pretrained(root, level=case["level"], method=case["method"])
        assert model.compare(case["first"], case["second"]).score == pytest.approx(
            case["scores"], abs=1e-5
        )


def test_saving_works_where_a_held_lock_cannot_be_deleted(model, tmp_path, monkeypatch):
    locks, acquire, unlink = [], BaseFileLock.acquire, os.unlink

    def noted(lock, *arguments, **options):
        locks.append(lock)
        return acquire(lock, *arguments, **options)

    def as_on_windows(path, **options):
        if any(lock.is_locked and Path(lock.lock_file) == Path(path) for lock in locks):
            raise PermissionError(errno.EACCES, "in use by another process")
        unlink(path, **options)

    monkeypatch.setattr(BaseFileLock, "acquire", noted)
    monkeypatch.setattr(os, "unlink", as_on_windows)
    model.save_pretrained(tmp_path)
    assert not list(tmp_path.rglob("*lock"))
    assert locks and scores(CosDisc.from_pretrained(tmp_path)) == scores(model)


def test_another_models_fit_is_replaced_only_when_asked(folder, other_base, cosdisc, write):
    root, before = folder.parents[1], contents(folder)
    with pytest.raises(ValueError, match="holds a fit for another model"):
        DiscountTrainer(other_base, tiny.word_pairs(20)).train().save_pretrained(root)
    pairs = write("pairs.jsonl", "\n".join(map(json.dumps, tiny.word_pairs(20))))
    command = ["fit", "-m", other_base, "--train", pairs, "-o", root]
    assert "--overwrite" in cosdisc(*command).stderr and contents(folder) == before
    assert cosdisc(*command, "--overwrite").returncode == cosdisc(*command).returncode == 0
