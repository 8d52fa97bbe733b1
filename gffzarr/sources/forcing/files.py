"""Finding forcing files, and telling NetCDF, GRIB and ZIP apart by their bytes."""

import glob
import re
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
from gffzarr.sources.forcing.series import Field, Subset

MAX_UNZIPPED_BYTES = 20_000_000_000
_FORCING_SUFFIXES = (".nc", ".nc4", ".netcdf", ".grib", ".grib1", ".grib2", ".grb", ".grb2", ".zip")
_SUFFIXES = (*_FORCING_SUFFIXES, ".shp", ".gpkg", ".gdb")
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
# The eighth byte is the edition. A bulletin's header may come first.
_GRIB = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
_HEAD_BYTES = 1024


def expand(paths: Iterable[Location]) -> list[Path]:
    """Each path, a folder's data files or a pattern's matches. A geodatabase counts as a file."""
    found: list[Path] = []
    for path in (Path(path).expanduser().absolute() for path in paths):
        if path.is_dir() and path.suffix != ".gdb":
            matches = [p for p in path.glob("[!.]*") if _is_data(p)]
        elif path.exists():
            matches = [path]
        else:
            matches = [Path(p) for p in glob.glob(str(path)) if not p.endswith((".idx", ".index"))]
        if not matches:
            raise InputError(f"No data file was found at {path}. Check the path.")
        found += sorted(matches)
    return list(dict.fromkeys(found))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_weather(head: bytes) -> bool:
    return head.startswith(_NETCDF) or bool(_GRIB.search(head))


def _is_data(path: Path) -> bool:
    """NOAA's files have no suffix, so they are known by their bytes."""
    return path.suffix.lower() in _SUFFIXES or (path.is_file() and _is_weather(_head(path)))


def read_fields(paths: Iterable[Path], selection: Subset) -> list[Field]:
    fields: list[Field] = []
    for path in paths:
        try:
            fields += _read(path, path.name, selection)
        except (OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            cause = getattr(error, "strerror", None) or one_line(error)
            raise InputError(f"Cannot read {path.name}: {cause.rstrip('.')}.") from error
    return fields


def _read(path: Path, name: str, selection: Subset, zipped: bool = False) -> Iterator[Field]:
    head = _head(path)
    if head.startswith(b"PK") and not zipped:
        yield from _read_zip(path, selection)
    elif head.startswith(_NETCDF):
        yield from read_netcdf(path, name, selection)
    elif _GRIB.search(head):
        yield from read_grib(path, name, selection)
    else:
        raise InputError("it is not NetCDF, GRIB or a ZIP of them. Download it again")


def _read_zip(path: Path, selection: Subset) -> Iterator[Field]:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise InputError(f"it unpacks to over {MAX_UNZIPPED_BYTES / 1e9:g} GB. Unzip it first")
        for position, member in enumerate(archive.infolist()):
            inner = PurePosixPath(member.filename)
            with archive.open(member) as packed:
                known = _is_weather(packed.read(_HEAD_BYTES))
            if (known or inner.suffix.lower() in _FORCING_SUFFIXES) and inner.name[0] != ".":
                copy = Path(folder, str(position))
                with archive.open(member) as packed, copy.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                yield from _read(copy, f"{path.name}/{inner.name}", selection, zipped=True)
