"""SNUNet-ECAM (Fang et al., 2022), with modules named as in Kuro Siwo's published weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 5


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        entry = self.conv1(features)
        return (entry + self.bn2(self.conv2(self.bn1(entry).relu()))).relu()


class _Gate(nn.Module):
    """A weight for each channel, from its mean and its maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Conv2d(width, 8, 1, bias=False), nn.Conv2d(8, width, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        pools = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
        mean, peak = (self.fc2(self.fc1(pool).relu()) for pool in pools)
        return (mean + peak).sigmoid()


class SNUNet(nn.Module):
    """Kuro Siwo's change-detection network.

    From two scenes, each [batch, 3, y, x] of VV, VH and slope, to three logits a pixel.
    Node `conv<level>_<step>` sees both scenes' features at its level, the level's earlier nodes,
    and the previous step's node from the level below.
    """

    def __init__(self) -> None:
        super().__init__()
        for level in range(_LEVELS):
            width = 32 << level
            for step in range(_LEVELS - level):
                inputs = (step + 3) * width if step else width // 2 if level else 3
                self.add_module(f"conv{level}_{step}", _Block(inputs, width))
                if level:
                    up = nn.ModuleDict({"up": nn.ConvTranspose2d(width, width, 2, stride=2)})
                    self.add_module(f"Up{level}_{step}", up)
        self.ca, self.ca1, self.conv_final = _Gate(128), _Gate(32), nn.Conv2d(128, 3, 1)

    def _encode(self, features: Tensor, levels: int) -> list[Tensor]:
        pyramid = []
        for level in range(levels):
            features = functional.max_pool2d(features, 2) if level else features
            features = self.get_submodule(f"conv{level}_0")(features)
            pyramid.append(features)
        return pyramid

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        old, new = self._encode(before, _LEVELS - 1), self._encode(after, _LEVELS)
        below = new[-1:]
        for level in reversed(range(_LEVELS - 1)):
            nodes = [new[level]]
            for step, lower in enumerate(below):
                raised = self.get_submodule(f"Up{level + 1}_{step}.up")(lower)
                block = self.get_submodule(f"conv{level}_{step + 1}")
                nodes.append(block(torch.cat([old[level], *nodes, raised], dim=1)))
            below = nodes
        outputs = below[1:]
        joined, within = torch.cat(outputs, dim=1), self.ca1(torch.stack(outputs).sum(dim=0))
        return self.conv_final(self.ca(joined) * (joined + within.repeat(1, len(outputs), 1, 1)))
