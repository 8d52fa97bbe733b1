from pathlib import Path

import geopandas
import nbformat
import pytest
import shapely
from nbclient import NotebookClient
from pyproj import Geod

from gffzarr.grid import Window

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture
def execute(store, s3, monkeypatch, tmp_path):
    """Runs a notebook on a store in a bucket, and gives the value of a last expression."""
    s3.fs.put(f"{store.storage.root}/", f"{s3.name}/gff", recursive=True)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    monkeypatch.setenv("GFF_STORE", f"{s3.url}/gff")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))

    def execute(name, expression):
        notebook = nbformat.read(NOTEBOOKS / name, 4)
        notebook.cells.append(nbformat.v4.new_code_cell(f"float({expression})"))
        NotebookClient(notebook, timeout=300).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert any("image/png" in output.get("data", {}) for output in outputs)
        return float(outputs[-1]["data"]["text/plain"])

    return execute


def test_flooded_area(execute, store):
    expected = 0
    for tile in store.tiles.itertuples():
        grid = store.reader(tile.roi).roi.grid.crop(Window(tile.row, tile.col))
        (box,) = geopandas.GeoSeries([shapely.box(*grid.bounds)], crs=grid.crs).to_crs(4326)
        expected += (
            abs(Geod(ellps="WGS84").geometry_area_perimeter(box)[0]) * tile.n_flooded / 224**2
        )
    assert execute("flooded-area.ipynb", "rois.flooded_km2.sum()") == pytest.approx(
        expected / 1e6, 0.01
    )


def test_own_model(execute):
    assert execute("own-model.ipynb", "report['overall']['f1']") > 0.5


def test_a_lightning_module_gets_a_paired_interval_in_under_40_lines(execute):
    assert execute("lightning.ipynb", "leads.loc['all-dry', 'low']") > 0
    cells = nbformat.read(NOTEBOOKS / "lightning.ipynb", 4).cells
    code = [c.source for c in cells if c.cell_type == "code" and not c.source.startswith("class ")]
    assert len("\n".join(code).splitlines()) < 40
