from datetime import date

import geopandas
import pandas as pd
import pytest
import shapely

from gffzarr.curate import read_floods
from gffzarr.curate.causes import group_cause
from gffzarr.curate.floods import exclusions
from gffzarr.errors import InputError

OUTLINES = [shapely.box(10, 40, 12, 41), shapely.box(-70.5, -5, -69, -3)]
ARCHIVE = {
    "ID": [4500, 4501],
    "Began": pd.to_datetime(["2017-08-03", "2018-02-25"]),
    "Ended": pd.to_datetime(["2017-08-09", "2018-03-04"]),
    "MainCause": ["Heavy  RAin", "Tropical Storm Ava"],
    "Dead": [3, 0],
    "Displaced": [12000, 1500],
}
NEWER = {"ID": "ReportNumber", "Began": "BeginDate", "Ended": "EndDate"}


def check(floods):
    assert floods.crs == "EPSG:4326"
    assert floods["id"].tolist() == ARCHIVE["ID"]
    assert floods["began"].tolist() == ARCHIVE["Began"].tolist()
    assert floods["ended"].tolist() == ARCHIVE["Ended"].tolist()
    assert floods["cause"].tolist() == ["rain", "storm"]
    assert floods[["dead", "displaced"]].to_numpy().tolist() == [[3, 12000], [0, 1500]]


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "events.csv").write_bytes(text.encode(encoding))
    return tmp_path / "events.csv"


@pytest.mark.parametrize(
    ("name", "columns", "crs"),
    [
        ("a.shp", str.upper, 4326),
        ("a.shp", str, 3857),
        ("a.geojson", str, 4326),
        ("a.gpkg", NEWER, 4326),
    ],
)
def test_every_vector_form_of_the_archive_reads_alike(tmp_path, name, columns, crs):
    days = {key: ARCHIVE[key].strftime("%Y-%m-%d") for key in ("Began", "Ended")}
    table = pd.DataFrame(ARCHIVE | (days if name == "a.shp" else {})).rename(columns=columns)
    geopandas.GeoDataFrame(table, geometry=OUTLINES, crs=4326).to_crs(crs).to_file(tmp_path / name)
    check(floods := read_floods(tmp_path / name))
    assert floods.bounds.to_numpy() == pytest.approx(shapely.bounds(OUTLINES))


def test_the_workbook_gives_circles_of_its_areas(tmp_path):
    table = pd.DataFrame(
        ARCHIVE | {"long": [11.125, 179.9], "lat": [40.5, -17], "Area": [9e3, 4e4]}
    )
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Floods", startrow=2, index=False)
    check(floods := read_floods(tmp_path / "a.xlsx"))
    assert (floods.to_crs(6933).area / 1e6).tolist() == pytest.approx([9e3, 4e4], rel=0.01)
    assert floods.geometry[1].contains(shapely.MultiPoint([(179.5, -17), (-179.5, -17)]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_european_spreadsheet_reads_alike(tmp_path, encoding):
    text = (
        "Überschwemmungen;;\r\n\r\n ID ;Start Date;End Date;Main Cause;Dead;Displaced;Lon;Lat\r\n"
        "4500;03/08/2017;09/08/2017;heavy rain;3;12.000;11,25;40,5\r\n;;;;;;;\r\n"
        "4501;25/02/2018;04/03/2018;Cyclone;;1 500;-70,125;-4\r\nTotal;;;;3;13.500;;\r\n"
    )
    check(floods := read_floods(written(tmp_path, text, encoding)))
    assert floods.geometry.x.tolist() == [11.25, -70.125]


@pytest.mark.parametrize(
    "text",
    ["20240413", "2,024,041,306", "45395", "13 Apr 2024", "Sat 4/13/24", "2024-04-14T01:00+09:00"],
)
def test_a_day_is_read_however_it_is_spelled(tmp_path, text):
    floods = read_floods(written(tmp_path, f'began,ended,lon,lat\n"{text}",2024-05-01,1,2\n'))
    assert floods["began"][0] == pd.Timestamp("2024-04-13")


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    path = written(tmp_path, "began,ended,lon,lat\n03/04/2024,05/04/2024,1,2\n")
    with pytest.raises(InputError, match=r"line 2: began is '03/04/2024'.*date_order"):
        read_floods(path)
    assert read_floods(path, "dmy")["began"][0] == pd.Timestamp("2024-04-03")
    assert read_floods(path, "mdy")["began"][0] == pd.Timestamp("2024-03-04")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("May 2024,2024-05-09,1,2,0", "not a whole date"),
        ("2024-05-01,2024-05-09,1,120,0", "lat is '120'"),
        ("2024-05-01,2024-05-09,1,2,many", "not a number"),
        ("2024-05-01,2024-05-09,1,2,1.500", "thousands or decimals"),
        ("2024-05-01,2024-05-09,1,2,1,500", "more cells than headings"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read_floods(written(tmp_path, f"began,ended,lon,lat,dead\n{row}\n"))


@pytest.mark.parametrize("later", ["rain", '"heavy rain"'])
def test_a_quote_left_open_swallows_no_records(tmp_path, later):
    text = "began,ended,lon,lat,cause\n2024-05-01,2024-05-09,1,2,{}\n2024-06-01,2024-06-09,1,2,{}\n"
    assert len(read_floods(written(tmp_path, text.format('"heavy\nrain"', later)))) == 2
    with pytest.raises(InputError, match="line 2: a quote is not closed"):
        read_floods(written(tmp_path, text.format('"heavy rain', later)))


@pytest.mark.parametrize(
    ("heading", "outline"),
    [("Radius (km)", "circle"), ("Area [km²]", "circle"), ("Area (ha)", "point")],
)
def test_a_size_is_read_only_in_kilometres(tmp_path, heading, outline):
    text = f"began,ended,lon,lat,{heading}\n2024-05-01,2024-05-09,1,2,50\n"
    assert read_floods(written(tmp_path, text))["outline"][0] == outline


def test_tables_without_dates_or_places_are_refused(tmp_path):
    with pytest.raises(InputError, match="no ended column"):
        read_floods(written(tmp_path, "began,lon,lat\n2024-05-01,1,2\n"))
    with pytest.raises(InputError, match="GeoPackage has the places"):
        read_floods(written(tmp_path, "Start Date,End Date,Main Cause\n5/21/19,5/23/19,Rain\n"))


def test_outlines_are_repaired_and_cut_at_180(tmp_path):
    text = (
        "began,ended,wkt,west,south,east,north\n"
        '2024-05-01,2024-05-09,"POLYGON((0 0,2 2,2 0,0 2,0 0))"\n'
        '2024-05-01,2024-05-09,"POLYGON((179 0,-179 0,-179 1,179 1,179 0))"\n'
        "2024-05-01,2024-05-09,,179,0,-179,1\n"
    )
    floods = read_floods(written(tmp_path, text))
    assert floods["outline"].tolist() == ["repaired", "given", "box"]
    assert floods.is_valid.all() and shapely.area(floods.geometry.to_numpy()).tolist() == [2, 2, 2]
    assert not floods.intersects(shapely.Point(100, 0.5)).any()


@pytest.mark.parametrize(
    ("text", "group"),
    [
        ("HeavyRain", "rain"),
        ("Monsoonal Ran", "rain"),
        ("Heavy Ran", "rain"),
        ("Torrential Rain and Mudslides", "rain"),
        ("Tropical Stom Florence", "storm"),
        ("Typhoons  Damrey and Saola", "storm"),
        ("Tropical Storm Adam", "storm"),
        ("Storm Surge and Heavy Rai", "surge"),
        ("Heavy Rain, Dam releases", "dam"),
        ("Rain and Snow Melt", "snow and ice"),
        ("see notes", "unknown"),
    ],
)
def test_causes_are_grouped(text, group):
    assert group_cause(text) == group


def test_each_unusable_record_has_its_reason(tmp_path):
    rows = {
        "1,2020-01-01,2020-01-02,rain,1,2": "",
        "1,2020-01-01,2020-01-02,Rain,1,2": "it repeats an earlier record",
        "2,2020-01-01,,rain,1,2": "a date is missing",
        "3,2020-01-02,2020-01-01,rain,1,2": "it ends before it begins",
        "4,2013-12-31,2014-01-02,rain,1,2": "it began before 2014-01-01",
        "5,2020-01-01,2020-01-02,Ice jam,1,2": "its cause is snow and ice",
        "6,2020-01-01,2020-01-02,rain,,": "it has no place",
    }
    floods = read_floods(written(tmp_path, "\n".join(["id,began,ended,cause,lon,lat", *rows])))
    assert exclusions(floods, date(2014, 1, 1), None, ["rain"]).tolist() == list(rows.values())


def test_a_row_that_starts_with_a_hash_is_a_record_if_it_looks_like_one(tmp_path):
    record = "A7,2020-01-13,2020-01-14,7,50\n"
    text = (
        f"id,began,ended,lon,lat\n# Made in 2024, by me\n#event,#date,#date,#adm1,#adm2\n#{record}"
    )
    assert read_floods(written(tmp_path, text))["id"].tolist() == ["#A7"]
    with pytest.raises(InputError, match="line 5 may be a comment or a record"):
        read_floods(written(tmp_path, f"{text}# {record}"))


@pytest.mark.parametrize("name", ["Aÿ", "São Tomé", "Ðå", "°", "Şile", "中"])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, name):
    text = f"id,began,ended,lon,lat\n{name},2020-01-13,2020-01-14,7,50\n"
    assert read_floods(written(tmp_path, text))["id"].tolist() == [name]


@pytest.mark.parametrize(
    ("encoding", "declared"), [("UTF-8", False), ("CP1252", False), ("CP1250", True)]
)
def test_a_shapefiles_text_is_utf_8_if_it_can_be(tmp_path, encoding, declared):
    name = "Łódź" if declared else "São Tomé"
    table = {"id": [name], "began": ["2020-01-13"], "ended": ["2020-01-14"]}
    frame = geopandas.GeoDataFrame(table, geometry=OUTLINES[:1], crs=4326)
    frame.to_file(tmp_path / "a.shp", encoding=encoding)
    if not declared:
        (tmp_path / "a.cpg").unlink()
    assert read_floods(tmp_path / "a.shp")["id"].tolist() == [name]


def test_a_layer_of_events_is_chosen_by_name(tmp_path):
    frame = geopandas.GeoDataFrame(ARCHIVE, geometry=OUTLINES, crs=4326)
    frame[:1].to_file(tmp_path / "a.gpkg", layer="draft")
    frame.to_file(tmp_path / "a.gpkg", layer="final")
    with pytest.raises(InputError, match=r"draft, final\. Choose one with `layer=`"):
        read_floods(tmp_path / "a.gpkg")
    check(read_floods(tmp_path / "a.gpkg", layer="final"))
