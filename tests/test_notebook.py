"""The notebook's cells as they stand, with a tiny model and the local Hub."""

import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants

from tests.support.hub_server import TOKEN
from tests.support.wic import add_wic

NOTEBOOK = Path(__file__).parents[1] / "examples" / "audit_fit_push.ipynb"


def test_it_goes_from_an_audit_to_a_pipeline(hub, base, monkeypatch, tmp_path):
    hub.add_folder("models/me/base", base)
    add_wic(hub)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    names = {}
    for cell in json.loads(NOTEBOOK.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"MODEL": "me/base", "REPOSITORY": "me/fit"}

    assert "no fit was applied" in names["before"].verdict and (tmp_path / "audit.html").exists()
    card = ModelCard(hub.repositories["models/me/fit"].files()["README.md"].decode()).data
    assert (card.datasets, card.license) == (["aps/super_glue"], "cc-by-nc-4.0")
    trained = names["model"].compare(names["uses"], [names["query"]] * 2).score
    searched = {hit["corpus_id"]: hit["score"] for hit in names["hits"]}
    assert [searched[0], searched[1]] == pytest.approx(trained, abs=1e-5)
    assert names["result"]["scores"] == pytest.approx(trained, abs=1e-5)
