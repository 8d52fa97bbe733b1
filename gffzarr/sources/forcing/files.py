"""Finding forcing files, and telling NetCDF, GRIB and ZIP apart by their bytes."""

import glob
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from gffzarr.errors import InputError, one_line
from gffzarr.io import Location
from gffzarr.sources.forcing.grib import read_grib
from gffzarr.sources.forcing.netcdf import read_netcdf
from gffzarr.sources.forcing.series import Series, Subset

MAX_UNZIPPED_BYTES = 20_000_000_000
_FORCING_SUFFIXES = (".nc", ".nc4", ".netcdf", ".grib", ".grib1", ".grib2", ".grb", ".grb2", ".zip")
_SUFFIXES = (*_FORCING_SUFFIXES, ".shp", ".gpkg", ".gdb")


def expand(paths: Iterable[Location]) -> list[Path]:
    """Each path, a folder's data files or a pattern's matches. A geodatabase counts as a file."""
    found: list[Path] = []
    for path in (Path(path).expanduser().absolute() for path in paths):
        if path.is_dir() and path.suffix != ".gdb":
            matches = [p for p in path.glob("[!.]*") if p.suffix.lower() in _SUFFIXES]
        elif path.exists():
            matches = [path]
        else:
            matches = [Path(p) for p in glob.glob(str(path)) if not p.endswith(".idx")]
        if not matches:
            raise InputError(f"No data file was found at {path}. Check the path.")
        found += sorted(matches)
    return list(dict.fromkeys(found))


def read_series(paths: Iterable[Path], selection: Subset) -> list[Series]:
    series: list[Series] = []
    for path in paths:
        try:
            series += _read(path, path.name, selection)
        except (OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            cause = getattr(error, "strerror", None) or one_line(error)
            raise InputError(f"Cannot read {path.name}: {cause.rstrip('.')}.") from error
    return series


def _read(path: Path, name: str, selection: Subset, zipped: bool = False) -> Iterator[Series]:
    with path.open("rb") as file:
        head = file.read(1024)
    if head.startswith(b"PK") and not zipped:
        yield from _read_zip(path, selection)
    elif head.startswith((b"CDF", b"\x89HDF")):
        yield from read_netcdf(path, name, selection)
    elif b"GRIB" in head:
        yield from read_grib(path, name, selection)
    else:
        raise InputError("it is not NetCDF, GRIB or a ZIP of them. Download it again")


def _read_zip(path: Path, selection: Subset) -> Iterator[Series]:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise InputError(f"it unpacks to over {MAX_UNZIPPED_BYTES / 1e9:g} GB. Unzip it first")
        for position, member in enumerate(archive.infolist()):
            inner = PurePosixPath(member.filename)
            if inner.suffix.lower() in _FORCING_SUFFIXES and not inner.name.startswith("."):
                copy = Path(folder, str(position))
                with archive.open(member) as packed, copy.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                yield from _read(copy, f"{path.name}/{inner.name}", selection, zipped=True)
