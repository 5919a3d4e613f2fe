"""Tuning under `accelerate launch --mixed_precision`."""

import pytest
import torch

from hf_cosdisc import DiscountTrainer
from hf_cosdisc.training import tuning
from hf_cosdisc.training.lora import LoraModel
from tests.training.test_tuning import PAIRS, QUICK, quality

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize(
    ("asked", "device", "dtype"),
    [
        ("bf16", "cpu", torch.bfloat16),
        ("fp16", "cpu", torch.float32),
        pytest.param("bf16", "cuda", torch.bfloat16, marks=cuda),
        pytest.param("fp16", "cuda", torch.float16, marks=cuda),
    ],
)
def test_the_launchers_precision_is_used(base, monkeypatch, caplog, asked, device, dtype):
    def watched(model, batch):
        frozen = [w for w in model.encoder.network.module.parameters() if not w.requires_grad]
        seen.add((frozen[0].dtype, *{weight.dtype for weight in model.parameters()}))
        return loss(model, batch)

    seen, loss = set(), LoraModel.loss
    monkeypatch.setattr(LoraModel, "loss", watched)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", asked)
    model = DiscountTrainer(
        base, PAIRS, method="tuned", tuning=QUICK, cache=False, device=device
    ).train()
    assert seen == {(dtype, torch.float32)} and model.backbone.dtype == torch.float32
    assert quality(model) > 0.9
    assert ("without fp16" in caplog.text) == (dtype == torch.float32)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_loss_scaling_saves_small_gradients_and_skips_overflows(device, tmp_path):
    def trained(factor, scales_loss, checkpoint=None):
        model = torch.nn.ParameterList([torch.zeros((), device=device)])
        model.loss = lambda _: model[0].half().float() * factor
        history = tuning.train(model, [None] * 12, 0.1, lambda: 1, checkpoint, scales_loss)
        return model[0].item(), history.loss_scaling.get("scale")

    assert trained(1e-8, False) == (0, None)  # float16's smallest number is 6e-8.
    assert trained(1e-8, True)[0] < -0.1
    weight, scale = trained(8, True, tmp_path / "run.pt")
    assert -1 < weight < -0.1 and scale == 4096  # 8 × 8192 is past float16's largest number.
    assert trained(8, True, tmp_path / "run.pt") == (weight, scale)
