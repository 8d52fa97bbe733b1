"""The benchmark is the ROIs in rois/: extras are taken only when asked for, and are in no fold."""

import shutil

import numpy as np
import pytest
import rasterio

import gffzarr
from gffzarr.demo.world import invent_release
from gffzarr.errors import InputError, StoreError
from gffzarr.ingest import IngestFailed, ingest
from gffzarr.ingest.inventory import Inventory
from gffzarr.scoring.covered import coverage
from gffzarr.store import index
from gffzarr.store.membership import MEMBERSHIP
from tests.support import releases
from tests.support.web import zipped

ENSEMBLE = "extras/vit-snunet-extra"
QUICK = {"layers": ["era5", "worldcover"], "progress": False}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A release, the ROI of its rois/ in partition 0, and the extra that is listed beside it."""
    root = tmp_path_factory.mktemp("published")
    first, *others, extra = invent_release(root, rois=6, tiles=1)
    for roi in others[1:]:
        releases.file_of(root, roi, "meta").unlink()
    for number in (2, 3, 4):
        (root / f"partitions/floodmap_partition_{number}.txt").unlink()
    for folder, label in (("extras/snunet", 0), ("extras/vit", 1)):
        (root / folder).mkdir(parents=True)
        for roi in (first, extra):
            for kind in ("meta", "tiles", "floodmap"):
                shutil.copy(releases.file_of(root, roi, kind), root / folder)
            releases.edit_raster(root / folder / f"{roi}.tif", lambda v, _, n=label: v * 0 + n)
    (root / ENSEMBLE).mkdir()
    keep = [releases.meta(root, roi)["key"] for roi in (first, others[0])]
    key = releases.meta(root, extra)["key"]
    for path in list((root / "rois").iterdir()):
        if path.name.startswith(key) and "era5" not in path.name:
            path.rename(root / ENSEMBLE / path.name)
        elif not path.name.startswith(tuple(keep)):
            path.unlink()
    return root, first, extra


@pytest.fixture
def release(published, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(published[0], tmp_path / "release")


@pytest.fixture
def first(published):
    return published[1]


@pytest.fixture
def extra(published):
    return published[2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


def keep_extras(release, form):
    """Leave the extras in one of the forms in which users have them."""
    files = releases.snapshot(release / "extras")
    if form == "zipped":
        (release / "extras.zip").write_bytes(zipped({f"extras/{n}": v for n, v in files.items()}))
    elif form == "zipped bare":
        (release / "extras.zip").write_bytes(zipped(files))
    elif form == "damaged":
        (release / "extras.zip").write_bytes(zipped(files)[:-40])
    elif form == "unpacked bare":
        shutil.copytree(release / "extras", release, dirs_exist_ok=True)
    if form != "unpacked":
        shutil.rmtree(release / "extras")


def covered(path, split="test"):
    store = gffzarr.open(path)
    return coverage(store, store.select(0, split, needs=["era5"]), 0, split, False)


def ensemble_counts(release, roi):
    with rasterio.open(release / ENSEMBLE / f"{roi}.tif") as file:
        return [int(np.sum(file.read() == label)) for label in (0, 1, 2)]


def class_counts(path, roi):
    tiles = gffzarr.open(path).tiles.set_index("roi")
    return tiles.loc[roi, ["n_background", "n_permanent_water", "n_flooded"]].tolist()


@pytest.mark.parametrize("form", ["absent", "unpacked", "unpacked bare", "zipped", "damaged"])
def test_extras_are_left_out_and_not_missed(release, path, first, extra, form):
    keep_extras(release, form)
    report = ingest(release, path, **QUICK)
    assert (report.extras_left_out, report.absent, report.unrecognised) == ([extra], [], [])
    assert extra not in gffzarr.open(path).roi_table.index
    assert (covered(path)["rois"], covered(path)["partial"]) == ([first], False)


@pytest.mark.parametrize("form", ["unpacked", "unpacked bare", "zipped", "zipped bare"])
def test_extras_come_when_asked_for_with_the_ensembles_labels(release, path, first, extra, form):
    expected = ensemble_counts(release, extra)
    keep_extras(release, form)
    report = ingest(release, path, extras=True, **QUICK)
    assert (report.extras, report.unlisted, report.unrecognised) == ([extra], [], [])
    assert f"Extras, so in no fold: {extra}" in repr(gffzarr.open(path))
    assert class_counts(path, extra) == expected and expected[2] > 0
    assert class_counts(path, first)[2] > 0
    assert gffzarr.open(path).tiles.set_index("roi").partition[extra] == -1
    assert not covered(path)["partial"] and not covered(path, "all")["partial"]
    verdict = gffzarr.verify(path, release)
    assert verdict.ok and verdict.compared == 3


def test_scoring_everything_needs_no_prediction_for_extras(release, path, extra):
    ingest(release, path, extras=True, **QUICK)
    scored = gffzarr.evaluate(path, release / "rois", split="all")["scored"]
    assert (len(scored["rois"]), scored["partial"]) == (2, False)
    with pytest.raises(InputError, match=f"no prediction for 1 of 1 ROIs: {extra}"):
        gffzarr.evaluate(path, release / "rois", split="all", rois=[extra])


def test_a_benchmark_roi_that_failed_or_was_not_chosen_is_missed(release, path, first):
    (other,) = set(releases.ids(release)) - {first}
    ingest(release, path, rois=[other], **QUICK)
    assert gffzarr.open(path).absent() == [first]
    # The labels of the same name in extras/vit do not stand in.
    releases.file_of(release, first, "floodmap").unlink()
    with pytest.raises(IngestFailed, match=f"{first}.tif is not in the release"):
        ingest(release, path, extras=True, **QUICK)
    assert covered(path, "all")["absent"] == [first]
    # Nor does it become an extra when a folder without it is ingested.
    releases.file_of(release, first, "meta").unlink()
    assert ingest(release, path, **QUICK).absent == [first]


def test_an_roi_that_turns_up_in_rois_joins_its_fold(release, path, first, tmp_path):
    meta = releases.file_of(release, first, "meta")
    meta.rename(tmp_path / "aside")
    assert first in ingest(release, path, **QUICK).extras_left_out
    (tmp_path / "aside").rename(meta)
    shutil.rmtree(release / "partitions")
    ingest(release, path, **QUICK)
    assert covered(path)["rois"] == [first]


def test_naming_extras_without_asking_for_them_is_refused(release, path, extra):
    for source, rois in (
        (release, [extra]),
        (release / "extras", None),
        (release / ENSEMBLE, None),
    ):
        with pytest.raises(InputError, match="extras=True"):
            ingest(source, path, rois=rois, **QUICK)
    ingest(release, path, **QUICK)
    ingest(release / "extras", path, extras=True, **QUICK)
    assert gffzarr.open(path).roi_table.partition[extra] == -1
    assert class_counts(path, extra) == ensemble_counts(release, extra)


@pytest.mark.parametrize("form", ["absent", "unpacked"])
def test_a_rerun_takes_extras_out_of_the_folds_of_an_older_store(release, path, first, extra, form):
    ingest(release, path, extras=True, **QUICK)
    store = gffzarr.open(path)
    files = {name: key for name, key in store.commit.files.items() if name != MEMBERSHIP}
    index.commit(store.storage, base=index.Commit(store.commit.tables, files))
    gffzarr.store.catalogs.refresh(store.storage)
    with pytest.raises(StoreError, match=f"{extra} .era5"):
        covered(path)
    assert gffzarr.verify(path, release).ok

    keep_extras(release, form)
    report = ingest(release, path, **QUICK)
    assert (report.taken_from_folds, report.ingested) == ([extra], [])
    assert (covered(path)["rois"], covered(path)["partial"]) == ([first], False)
    assert gffzarr.verify(path).ok


@pytest.mark.parametrize("ensemble", ["vit+snunet", "vit-snunet-extra", "Ensemble", "labels"])
@pytest.mark.parametrize("layout", ["extras/{}", "extras/{}/rois", "extras/vit_snunet_all/{}"])
def test_the_ensembles_folder_wins_whatever_it_is_called(layout, ensemble):
    folders = [layout.format(name) for name in ("snunet", "vit", "vit-extra", ensemble)]
    inventory = Inventory([f"{folder}/x-meta.json" for folder in folders], "gff", extras=True)
    assert inventory.metas == {"x": f"{folders[-1]}/x-meta.json"}
