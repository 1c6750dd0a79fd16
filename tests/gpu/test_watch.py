"""Histograms of tensors that stay on a real GPU."""

import pytest
import torch

import epochal
from epochal._histograms import binning
from tests.sdk.test_histograms import AWKWARD, assert_true

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_awkward_values_give_true_histograms():
    tensors = [torch.as_tensor(values).cuda() for values in AWKWARD.values()]
    for found, values in zip(binning.bin_all(tensors), AWKWARD.values(), strict=True):
        assert_true(found, values)


def test_steps_between_samples_never_wait_and_still_catch_a_nan(server, project, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    model, inputs = torch.nn.Linear(8, 1).cuda(), torch.ones(4, 8).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with epochal.init(project) as run:
        run.watch(model)
        for step in range(10):
            torch.cuda.set_sync_debug_mode("error" if 2 <= step < 7 else "default")
            try:
                optimizer.zero_grad()
                (model(inputs).sum() * (float("nan") if step == 7 else 1)).backward()
                optimizer.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            run.log({"lr": 0.1}, step)
    with epochal.Client() as client:
        found = client.run(run.id).histograms("gradients/weight")
    assert [(one.step, one.nan) for one in found] == [(0, 0), (7, -1)]
