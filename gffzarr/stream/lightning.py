"""A Lightning `DataModule` over one fold. Needs the `lightning` extra."""

from typing import Any

from lightning.pytorch import LightningDataModule

from gffzarr.io import Location
from gffzarr.store import Snapshot
from gffzarr.stream.loading import Loader, loader


class DataModule(LightningDataModule):
    """Takes the arguments of `gffzarr.loader`. The loaders shard themselves across ranks."""

    def __init__(self, store: Location | Snapshot, fold: int = 0, **options: Any) -> None:
        super().__init__()
        self.store = Snapshot.open(store, options.pop("storage_options", None))
        self.fold, self.options = fold, options

    def _loader(self, split: str) -> Loader:
        options = dict(self.options)
        if split != "train":
            options.update(shuffle=False, oversample_flooded=1.0, shift=0, drop_last=False)
        if self.trainer is not None:
            options.setdefault("device", self.trainer.strategy.root_device)
        return loader(self.store, self.fold, split, **options)

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("test")
