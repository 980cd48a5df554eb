import pytest
import torch
from torch.nn import functional

from cppo_torch.nn.ensemble_mlp import EnsembleMLP


@pytest.mark.parametrize("style", ["relu", "layer_norm", "residual"])
def test_ensemble_matches_member_loop(style):
    net = EnsembleMLP(3, [4, 8, 8, 2], style)
    with torch.no_grad():
        net.flat_parameters.normal_(std=0.5)
    inputs = torch.randn(3, 5, 4)
    parts = net.split_parameters(net.flat_parameters)
    for member in range(3):
        w1, b1, w2, b2, w3, b3 = (part[member] for part in parts)
        if style == "residual":
            first = functional.silu(inputs[member] @ w1 + b1)
            hidden = first + functional.silu(first @ w2 + b2)
        else:
            norm = (lambda x: functional.layer_norm(x, (8,))) if style == "layer_norm" else (lambda x: x)
            hidden = norm(norm(inputs[member] @ w1 + b1).relu() @ w2 + b2).relu()
        torch.testing.assert_close(net(inputs)[member], hidden @ w3 + b3)


def test_shortcut_adds_float32_linear_map():
    plain, net = (EnsembleMLP(3, [4, 8, 2], "residual", torch.bfloat16, shortcut) for shortcut in (False, True))
    maps, inputs = torch.randn(3, 4, 2), torch.randn(5, 4)
    assert not net.flat_parameters[len(plain.flat_parameters) :].any()
    net.flat_parameters.data = torch.cat([plain.flat_parameters.data, maps.flatten()])
    torch.testing.assert_close(net(inputs) - plain(inputs), torch.stack([inputs @ matrix for matrix in maps]))


def test_bfloat16_is_close_to_float32():
    exact, fast = (
        EnsembleMLP(2, [6, 64, 64, 3], "layer_norm"),
        EnsembleMLP(2, [6, 64, 64, 3], "layer_norm", torch.bfloat16),
    )
    fast.load_state_dict(exact.state_dict())
    inputs = torch.randn(100, 6)
    torch.testing.assert_close(fast(inputs), exact(inputs), atol=0.02, rtol=0)
