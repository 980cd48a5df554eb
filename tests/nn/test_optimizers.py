import pytest
import torch

from cppo_torch.nn.ensemble_mlp import EnsembleMLP
from cppo_torch.nn.muon import Muon, orthogonalize
from cppo_torch.nn.optimizers import Adam, Soap


def test_adam_matches_torch():
    actual, reference_parameter = torch.randn(7), torch.nn.Parameter(torch.zeros(7))
    reference_parameter.data.copy_(actual)
    adam, reference = (
        Adam(actual, 0.01, weight_decay=0.1),
        torch.optim.AdamW([reference_parameter], 0.01, weight_decay=0.1),
    )
    for gradient in torch.randn(20, 7):
        adam.step(actual, gradient)
        reference_parameter.grad = gradient
        reference.step()
    torch.testing.assert_close(actual, reference_parameter.data)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalize_approximates_polar_factor(shape):
    matrices = torch.randn(3, *shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize(matrices, torch.float32, 5) - left @ right, 2).max() < 0.35


def test_two_iterations_equalize_singular_values_and_preserve_singular_vectors():
    left, _, right = torch.linalg.svd(torch.randn(3, 30, 40), full_matrices=False)
    matrices = left * torch.logspace(0, -1.5, 30) @ right
    actual = left.mT @ orthogonalize(matrices, torch.float32, 2) @ right.mT
    singular_values = actual.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(actual, singular_values.diag_embed(), atol=1e-4, rtol=0)
    assert singular_values.min() > 0.05 and singular_values.median() > 0.6 and singular_values.max() < 1.5


def test_muon_matches_torch():
    net = EnsembleMLP(2, [5, 16, 3], "relu")
    start = net.split_parameters(net.flat_parameters)[0][1].detach().clone()
    reference_parameter = torch.nn.Parameter(start.clone())
    muon = Muon(net, 0.02, 0.1, 5)
    reference = torch.optim.Muon(
        [reference_parameter], 0.02, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"
    )
    for gradient in torch.randn(5, len(net.flat_parameters)):
        reference_parameter.grad = net.split_parameters(gradient)[0][1].clone()
        muon.step(net, gradient)
        reference.step()
    actual = net.split_parameters(net.flat_parameters)[0][1]
    assert (actual - reference_parameter).norm() < 0.05 * (reference_parameter - start).norm()


def test_soap_matches_adam_on_rotated_inputs():
    net = EnsembleMLP(2, [5, 3], "relu")
    soap = Soap(net, 0.01)
    rotation = torch.linalg.qr(torch.randn(2, 5, 5)).Q
    soap.preconditioners[0].basis.copy_(rotation)
    inputs, targets = torch.randn(40, 5), torch.randn(40, 3)
    start, offset = net.split_parameters(net.flat_parameters.detach())
    weight, bias = (rotation.mT @ start).requires_grad_(), offset.clone().requires_grad_()
    reference = torch.optim.Adam([weight, bias], 0.01, betas=(0.9, 0.99))
    for _ in range(20):
        soap.minimize_loss(net.flat_parameters, (net(inputs) - targets).square().mean())
        reference.zero_grad()
        (inputs @ rotation @ weight + bias - targets).square().mean().backward()
        reference.step()
    torch.testing.assert_close(net.split_parameters(net.flat_parameters), [rotation @ weight, bias], atol=1e-5, rtol=0)


def test_eigenbasis_update_finds_eigenvectors_and_preserves_momentum():
    soap = Soap(EnsembleMLP(1, [4, 6], "relu"), 0.01)
    (basis,), rotation = soap.preconditioners, torch.linalg.qr(torch.randn(4, 4)).Q
    momentum = soap.get_weights(soap.exp_avg)[0]
    for _ in range(3):
        for _ in range(30):
            gradient = rotation @ (torch.tensor([[0.01], [0.1], [1], [10]]) * torch.randn(4, 6))
            momentum.copy_(basis.basis.mT @ gradient)
            soap.update_covariances()
        soap.update_eigenbases()
        torch.testing.assert_close(basis.basis[0] @ momentum[0], gradient, atol=1e-4, rtol=0)
        torch.testing.assert_close((rotation.T @ basis.basis[0]).abs(), torch.eye(4), atol=0.05, rtol=0)


@pytest.mark.parametrize("seed", range(2))
def test_soap_outperforms_adam_on_ill_conditioned_inputs(seed):
    def error(make):
        torch.manual_seed(seed)
        net, mixing = EnsembleMLP(1, [12, 4], "relu"), torch.logspace(0, -2.5, 12)[:, None] * torch.randn(12, 12)
        truth, optimizer = torch.randn(12, 4), make(net)
        for update in range(2500):
            inputs = torch.randn(64, 12) @ mixing
            optimizer.lr.fill_(0.03 * (1 - update / 2500))
            optimizer.minimize_loss(net.flat_parameters, (net(inputs) - inputs @ truth).square().mean())
            optimizer.update_preconditioner(update)
        return (mixing @ (net.split_parameters(net.flat_parameters)[0][0] - truth)).norm()

    assert error(lambda net: Soap(net, 0.03)) < 0.3 * error(lambda net: Adam(net.flat_parameters, 0.03))


def test_non_finite_member_does_not_affect_another_eigenbasis():
    net = EnsembleMLP(2, [3, 2], "relu")
    soap, inputs = Soap(net, 0.01), torch.tensor([[[torch.inf, 0, 0]], [[0.6, 0.8, 0]]])
    soap.minimize_loss(net.flat_parameters, net(inputs).sum())
    soap.update_covariances()
    soap.update_eigenbases()
    torch.testing.assert_close(soap.preconditioners[0].basis[1, :, -1].abs(), inputs[1, 0])
