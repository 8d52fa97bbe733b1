"""The paper's route to Sentinel-1: ASF's search and downloads, then SNAP's `gpt`."""

import hashlib
import os
import shutil
import subprocess
from datetime import datetime
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import shapely.geometry
from filelock import FileLock
from requests.utils import get_netrc_auth
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import DownloadError, GffError, InputError, needing_extra, redact
from gffzarr.geo import near, search_boxes
from gffzarr.io import Download, Storage, with_retries
from gffzarr.sources.radar.scenes import Acquisition
from gffzarr.store import check_id, parse_utc

URL = "https://cmr.earthdata.nasa.gov"
TOKEN = "EARTHDATA_TOKEN"
LOGIN = "https://urs.earthdata.nasa.gov"
# Terrain correction and the filter need some ground around the area.
_MARGIN_DEGREES = 0.05


def _client() -> Any:
    with needing_extra():
        import asf_search

    # Otherwise every failed search is posted to ASF, with its area and dates.
    asf_search.REPORT_ERRORS = False
    return asf_search


def search(url: str, area: BaseGeometry, start: datetime, end: datetime) -> list[Acquisition]:
    asf = _client()
    with with_retries(asf.ASFSession()) as session:
        try:
            return [
                _scene(product, area)
                for bbox in search_boxes(area)
                for page in asf.search_generator(
                    intersectsWith=shapely.box(*bbox).wkt,
                    platform="SENTINEL-1",
                    processingLevel="GRD_HD",
                    beamMode="IW",
                    start=start,
                    end=end,
                    opts=asf.ASFSearchOptions(host=urlsplit(url).netloc, session=session),
                )
                for product in page
                if product.properties["polarization"] == "VV+VH"
            ]
        except (asf.ASFSearchError, KeyError, TypeError, ValueError) as error:
            raise DownloadError(f"The search of {redact(url)} failed: {redact(error)}") from None


def _scene(product: Any, area: BaseGeometry) -> Acquisition:
    facts = product.properties
    check_id(facts["sceneName"])
    return Acquisition(
        facts["sceneName"],
        parse_utc(facts["startTime"]),
        facts["flightDirection"].lower(),
        near(shapely.geometry.shape(product.geometry), area.centroid.x),
        {"zip": facts["url"]},
        facts["md5sum"] and f"md5:{facts['md5sum']}",
    )


def lacking(gpt: str) -> list[str]:
    needs = []
    if not (os.environ.get(TOKEN) or get_netrc_auth(LOGIN)):
        needs.append(f"ASF needs an Earthdata login: set {TOKEN}, or write ~/.netrc.")
    if not shutil.which(gpt):
        needs.append(f"There is no {gpt}: install SNAP, or set sources.s1.gpt to its path.")
    return needs


def processed(scene: Acquisition, area: BaseGeometry, folder: Path, gpt: str) -> list[Path]:
    """GeoTIFFs of VV and VH as the release has them, one for each side of 180°."""
    graph = resources.files(__package__).joinpath("sigma0_graph.xml").read_text()
    outputs = []
    for bbox in search_boxes(area.buffer(_MARGIN_DEGREES)):
        region = shapely.box(*bbox)
        if not near(region, area.centroid.x).intersects(scene.footprint):
            continue
        tag = hashlib.sha256(f"{graph} {region.wkt}".encode()).hexdigest()[:12]
        outputs.append(target := folder / f"{scene.id}-{tag}.tif")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                _run_gpt(gpt, graph, _download(scene, folder), region, target)
    return outputs


def _download(scene: Acquisition, folder: Path) -> Path:
    """ASF redirects through Earthdata's login to a signed URL, which is what is fetched."""
    target = folder / f"{scene.id}.zip"
    if target.exists():
        return target
    with with_retries(_client().ASFSession()) as session:
        if token := os.environ.get(TOKEN, "").strip():
            if not token.isprintable():
                raise InputError(f"{TOKEN} holds a line break. Set it to the token alone.")
            session.headers["Authorization"] = f"Bearer {token}"
        with session.get(scene.files["zip"], stream=True) as reply:
            if not reply.ok or "html" in reply.headers.get("Content-Type", ""):
                raise DownloadError(
                    f"ASF refused {scene.id} (HTTP {reply.status_code}). Check that your Earthdata "
                    "login is right and has not expired, and accept ASF's licence in its profile."
                )
            url, headers = reply.url, dict(reply.request.headers)
    Download(url, Storage(folder), target.name, checksum=scene.checksum, headers=headers).run()
    return target


def _run_gpt(gpt: str, graph: str, source: Path, region: BaseGeometry, target: Path) -> None:
    """A few products have no noise vectors, so a failure is tried again without that step."""
    _, south, _, north = region.bounds
    dem = "SRTM 1Sec HGT" if south > -56 and north < 60 else "Copernicus 30m Global DEM"
    with TemporaryDirectory(dir=target.parent) as scratch:
        graph_file, draft = Path(scratch, "graph.xml"), Path(scratch, "sigma0.tif")
        command = [gpt, str(graph_file), f"-Ssource={source}", f"-Pregion={region.wkt}"]
        for denoise in (True, False):
            graph_file.write_text(graph if denoise else _without_noise_removal(graph))
            draft.unlink(missing_ok=True)
            result = subprocess.run(
                [*command, f"-Pdem={dem}", "-t", str(draft), "-f", "GeoTIFF-BigTIFF"],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            if result.returncode == 0 and draft.exists():
                draft.replace(target)
                return
            if "noise" not in result.stdout.lower():
                break
    last = result.stdout.strip().rpartition("\n")[2]
    raise GffError(f"SNAP failed on {source.name} (status {result.returncode}): {redact(last)}")


def _without_noise_removal(graph: str) -> str:
    root = ElementTree.fromstring(graph)
    for node in root.findall("node"):
        if "Noise" in node.findtext("operator", ""):
            root.remove(node)
    for source in root.iterfind("node[@id='calibrate']/sources/*"):
        source.set("refid", "orbit")
    return ElementTree.tostring(root, encoding="unicode")
