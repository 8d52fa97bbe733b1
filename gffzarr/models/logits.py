"""What a model's logits mean: one for water, two for background and water, or one a label."""

from torch import Tensor

from gffzarr.errors import InputError


def checked_logits(output: object, samples: int, shape_yx: tuple[int, int]) -> Tensor:
    """A model's output as float32 [samples, 1 to 3, y, x]. One logit needs no axis of its own."""
    if isinstance(output, Tensor) and output.shape == (samples, *shape_yx):
        output = output[:, None]
    shapes = [(samples, classes, *shape_yx) for classes in (1, 2, 3)]
    if not isinstance(output, Tensor) or output.shape not in shapes:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"The model must give logits of shape {shapes[1]}, not {found}. It may also give "
            "1 logit a pixel, or 3."
        )
    return output.float()


def water_margin(logits: Tensor) -> Tensor:
    """The log-odds of water, [B, y, x]. Of three classes, permanent water and flood are water."""
    if logits.shape[1] == 1:
        return logits[:, 0]
    water = logits[:, 1] if logits.shape[1] == 2 else logits[:, 1].logaddexp(logits[:, 2])
    return water - logits[:, 0]
