"""An ensemble of MLPs of equal shape, evaluated with batched matrix products."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

Architecture = Literal["relu", "layer_norm", "residual"]


class EnsembleMLP(nn.Module):
    """`ensemble_size` MLPs whose parameters are one flat vector, so an optimizer step or an average is one operation.

    Layers compute in `dtype`. The parameters are float32, and the output bias is added in float32.
    `shortcut` adds a zero-initialized float32 linear map from the inputs to the outputs.
    """

    def __init__(
        self,
        ensemble_size: int,
        layer_sizes: Sequence[int],
        architecture: Architecture,
        dtype: torch.dtype = torch.float32,
        shortcut: bool = False,
    ) -> None:
        super().__init__()
        self.ensemble_size, self.architecture, self.dtype = ensemble_size, architecture, dtype
        layers = itertools.pairwise(layer_sizes)
        self.shapes = [(ensemble_size, rows, outputs) for inputs, outputs in layers for rows in (inputs, 1)]
        self.has_shortcut, self.layer_count = shortcut, len(layer_sizes) - 1
        self.shapes += [(ensemble_size, layer_sizes[0], layer_sizes[-1])] * shortcut
        self.split_sizes = [math.prod(shape) for shape in self.shapes]
        self.flat_parameters = nn.Parameter(torch.zeros(sum(self.split_sizes)))
        for weight in self.get_weights(self.flat_parameters.detach()):
            weight.uniform_(-1, 1).div_(math.sqrt(weight.shape[1]))

    def split_parameters(self, flat: Tensor) -> list[Tensor]:
        """Return views of `flat`, [..., parameters]: each layer's weight [..., ensemble, in, out], then its bias."""
        return self._split_with_shortcut(flat)[: 2 * self.layer_count]

    def _split_with_shortcut(self, flat: Tensor) -> list[Tensor]:
        parts, run_shape = flat.split_with_sizes(self.split_sizes, -1), flat.shape[:-1]
        return [part.view(*run_shape, *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def get_weights(self, flat: Tensor) -> list[Tensor]:
        """Return views of the weight matrices in `flat`, a tensor laid out like `flat_parameters`."""
        parts, run_shape = flat.split_with_sizes(self.split_sizes, -1), flat.shape[:-1]
        return [parts[index].view(*run_shape, *self.shapes[index]) for index in range(0, 2 * self.layer_count, 2)]

    def get_output_layer(self) -> tuple[Tensor, Tensor]:
        """Return detached views of the output layer's weight and bias, for initialization in place."""
        *_, weight, bias = self.split_parameters(self.flat_parameters.detach())
        return weight, bias

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """Map [batch, in] or [ensemble, batch, in] to [ensemble, batch, out]. `frozen` detaches the parameters.

        If the parameters have a leading run axis, it maps [runs, batch, in] to [ensemble, runs, batch, out].
        """
        flat = self.flat_parameters.detach() if frozen else self.flat_parameters
        if flat.dim() == 1:
            return self._apply_layers(inputs.expand(self.ensemble_size, -1, -1), self._split_with_shortcut(flat))
        parts = zip(flat.split_with_sizes(self.split_sizes, -1), self.shapes, strict=True)
        inputs = inputs.repeat_interleave(self.ensemble_size, 0) if self.ensemble_size > 1 else inputs
        outputs = self._apply_layers(inputs, [part.reshape(-1, *shape[1:]) for part, shape in parts])
        return outputs.unflatten(0, (len(flat), self.ensemble_size)).transpose(0, 1)

    def _apply_layers(self, inputs: Tensor, parts: list[Tensor]) -> Tensor:
        """The first axis of every tensor is that of the networks."""
        *hidden_parameters, output_weight, output_bias = parts[: 2 * self.layer_count]
        if self.has_shortcut:
            output_bias = torch.baddbmm(output_bias, inputs, parts[-1])
        if self.dtype != torch.float32:
            inputs, output_weight = inputs.to(self.dtype), output_weight.to(self.dtype)
            hidden_parameters = [part.to(self.dtype) for part in hidden_parameters]
        hidden = inputs
        for index in range(0, len(hidden_parameters), 2):
            weight, bias = hidden_parameters[index : index + 2]
            preactivation = torch.baddbmm(bias, hidden, weight)
            if self.architecture == "layer_norm":
                hidden = layer_norm(preactivation, preactivation.shape[-1:]).relu_()
            elif self.architecture == "relu":
                hidden = preactivation.relu_()
            else:
                activation = silu(preactivation, inplace=not preactivation.requires_grad)
                hidden = activation.add_(hidden) if index else activation
        return torch.bmm(hidden, output_weight) + output_bias
