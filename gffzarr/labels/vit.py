"""Kuro Siwo's ViT-L with its deconvolution head. Modules are named as in the published weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.schema import TILE

_PATCH, _CHANNELS, _HEAD_WIDTH = 16, 6, 64
_SIDE = TILE // _PATCH


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.to_qkv(self.norm(tokens)).unflatten(2, (3, -1, _HEAD_WIDTH))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return self.to_out(mixed.transpose(1, 2).flatten(2))


class _Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # The identity holds the place of training's dropout, which the weights' names count.
        widen, narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.net = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), nn.Identity(), narrow)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.net(tokens)


class _Patches(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        """To [batch, patch, values], with a patch's values by row, then column, then channel."""
        cut = images.unflatten(3, (_SIDE, _PATCH)).unflatten(2, (_SIDE, _PATCH))
        return cut.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)


class _Encoder(nn.Module):
    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        values = _CHANNELS * _PATCH**2
        self.to_patch_embedding = nn.Sequential(
            _Patches(), nn.LayerNorm(values), nn.Linear(values, width), nn.LayerNorm(width)
        )
        self.pos_embedding = nn.Parameter(torch.zeros(1, 1 + _SIDE**2, width))
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        layers = [nn.Sequential(_Attention(width), _Mlp(width)) for _ in range(depth)]
        self.transformer = nn.ModuleDict(
            {"norm": nn.LayerNorm(width), "layers": nn.Sequential(*layers)}
        )

    def forward(self, images: Tensor) -> Tensor:
        first = self.cls_token.expand(len(images), -1, -1)
        tokens = torch.cat([first, self.to_patch_embedding(images)], dim=1) + self.pos_embedding
        for layer in self.transformer["layers"].children():
            for branch in layer.children():
                tokens = tokens + branch(tokens)
        return self.transformer["norm"](tokens[:, 1:]).transpose(1, 2).unflatten(2, (_SIDE, _SIDE))


class FloodViT(nn.Module):
    """Kuro Siwo's vision transformer.

    From [batch, 6, 224, 224], the newest scene's VV and VH first, to three logits a pixel.
    """

    def __init__(self, depth: int = 24, width: int = 1024) -> None:
        super().__init__()
        self.model = _Encoder(depth, width)
        widths = ((width, 128), (128, 64), (64, 3))
        self.head = nn.ModuleDict(
            {f"deconv{n}": nn.ConvTranspose2d(*w, 4, 2, 1) for n, w in enumerate(widths, 1)}
        )

    def forward(self, images: Tensor) -> Tensor:
        first, second, third = self.head.values()
        coarse = functional.interpolate(first(self.model(images)).relu(), scale_factor=2)
        return third(second(coarse).relu())
