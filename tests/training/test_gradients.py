import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from epochal_worker.training import (
    DivergedError,
    NonFiniteGuard,
    clip_gradients,
    flat_gradients,
    step_with_clipped_update,
)

NAN, INF = math.nan, math.inf

KNOWN = [
    ({"norm": 4}, [[[-3, 0, 0], [4, 0, 0]]], [[[-2.4, 0, 0], [3.2, 0, 0]]], 5),
    ({"norm": 6}, [[[-3, 0, 0], [4, 0, 0]]], [[[-3, 0, 0], [4, 0, 0]]], 5),
    ({"norm": 4, "global_norm": 4}, [[0, 0]], [[0, 0]], 0),
    ({"global_norm": 4}, [[[-2, 0, 0], [4, 0, 0]], [1, -2]], [[[-1.6, 0, 0], [3.2, 0, 0]], [0.8, -1.6]], 5),
    ({"value": 4}, [[NAN, INF, -INF]], [[NAN, 4, -4]], NAN),
    ({"value": (0, 3)}, [[-3, 4]], [[0, 3]], 5),
    ({"value": 0, "norm": 0, "global_norm": None}, [[-3, 4]], [[-3, 4]], 5),
    # In order: [6, 8] and [0, 0, 0, 8]; then [3, 4] and [0, 0, 0, 5]; then both halved.
    ({"value": 8, "norm": 5, "global_norm": 12.5**0.5}, [[6, 12], [0, 0, 0, 12]], [[1.5, 2], [0, 0, 0, 2.5]], 18),
]


def tensors(lists):
    return [torch.tensor(values, dtype=torch.float32) for values in lists]


def with_gradients(gradients):
    parameters = [nn.Parameter(torch.zeros(gradient.shape, dtype=gradient.dtype)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return parameters


@pytest.mark.parametrize(("settings", "given", "clipped", "norm"), KNOWN)
def test_known_answers_for_gradients(settings, given, clipped, norm):
    parameters = with_gradients(tensors(given))
    found = clip_gradients(iter([nn.Parameter(torch.ones(1)), *parameters]), **settings)
    assert_close([p.grad for p in parameters], tensors(clipped), equal_nan=True)
    assert found.item() == pytest.approx(norm, nan_ok=True)


@pytest.mark.parametrize(("settings", "given", "clipped", "norm"), KNOWN)
def test_known_answers_for_updates(settings, given, clipped, norm):
    parameters = with_gradients([-10 * update for update in tensors(given)])
    for parameter in parameters:
        nn.init.ones_(parameter)
    found = step_with_clipped_update(torch.optim.SGD(parameters, lr=0.1), **settings)
    assert_close([p.detach() - 1 for p in parameters], tensors(clipped), equal_nan=True)
    assert found.item() == pytest.approx(norm, nan_ok=True)


@pytest.mark.parametrize(("settings", "scale"), [({"norm": 1}, 0.2), ({"global_norm": 1}, 0.2), ({"value": 9}, 1)])
def test_a_sparse_gradient_is_coalesced_first_and_stays_sparse(settings, scale):
    sparse = torch.sparse_coo_tensor([[0, 2, 2]], [3.0, 14.0, -10.0], (4,), check_invariants=True)
    (parameter,) = with_gradients([sparse])
    assert clip_gradients(parameter, **settings) == 5
    assert parameter.grad.is_sparse
    assert_close(parameter.grad.to_dense(), torch.tensor([3.0, 0, 4, 0]) * scale)


def test_the_norm_of_half_precision_gradients_does_not_overflow():
    parameters = with_gradients([torch.full((4,), 60_000.0, dtype=torch.float16), torch.zeros(1)])
    assert clip_gradients(parameters, global_norm=60_000) == 120_000
    assert parameters[0].grad.tolist() == [30_000] * 4


@pytest.mark.parametrize("settings", [{"value": -1}, {"value": (1, 0)}, {"norm": -1}, {"global_norm": NAN}])
def test_a_bad_bound_changes_nothing(settings):
    parameters = with_gradients(tensors([[1]]))
    with pytest.raises(ValueError, match="Cannot clip"):
        step_with_clipped_update(torch.optim.SGD(parameters, lr=1), **settings)
    assert parameters[0] == 0


def test_the_guard_skips_or_names_the_parameter():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    skipping, failing = NonFiniteGuard(model, "skip"), NonFiniteGuard(model, "fail")
    assert failing.allows_step()
    model[0].weight.grad = torch.full((1, 1), 3e38)
    assert failing.allows_step()

    model[1].bias.grad = torch.tensor([INF])
    assert not skipping.allows_step()
    with pytest.raises(DivergedError, match=r"gradient of 1\.bias is"):
        failing.allows_step()
    failing.load_state_dict(skipping.state_dict())
    assert failing.skipped == 1


def test_flat_gradients_have_zeros_for_missing_ones():
    dense, sparse = with_gradients([torch.tensor([[1.0, 2.0]]), torch.tensor([0.0, 3.0]).to_sparse()])
    assert flat_gradients([dense, nn.Parameter(torch.ones(2)), sparse]).tolist() == [1, 2, 0, 0, 0, 3]
