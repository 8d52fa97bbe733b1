"""The benchmark's baselines. `model(batch)` gives background and water logits, [B, 2, 224, 224]."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
