"""Invented records, under the headings that EM-DAT's exports have had."""

import pandas as pd
import pytest

from gffzarr.curate import read_floods
from gffzarr.errors import InputError

PARTS = "Start Year,Start Month,Start Day,End Year,End Month,End Day"
CURRENT = (
    "DisNo.,Disaster Type,Disaster Subtype,Event Name,Origin,Magnitude,Magnitude Scale,Latitude,"
    f"Longitude,{PARTS},Total Deaths,No. Homeless,Total Affected\n"
    "2017-0001-XXA,Flood,Riverine flood,,Heavy rains,9000,Km2,-12.5,-7,"
    "2017,7,3,2017,7,15,120,40,900\n"
    "2017-0002-XXA,Flood,Flash flood,,,,Km2,50,7,2017,7,,2017,8,,,,5\n"
    "2017-0003-XXA,Earthquake,Ground movement,,,6.1,Richter,50,7,2017,9,1,2017,9,1,2,,5\n"
)
FROM_2020 = (
    CURRENT.replace("DisNo.", "Dis No")
    .replace("Magnitude,Magnitude Scale", "Dis Mag Value,Dis Mag Scale")
    .replace("No. Homeless", "No Homeless")
    .replace("-12.5,-7", "12.5 S,7.00 W ")
)
OLD = (
    "Start date,End date,Latitude,Longitude,Magnitude value,Magnitude scale,Disaster type,"
    "Disaster subtype,Total deaths,Total affected,Disaster name,Disaster No.\n"
    "03/07/2017,15/07/2017,-12.5,-7,9000,Km2,Flood,Riverine flood,120,900,,2017-0001\n"
    "00/07/2017,/08/2017,50,7,,Km2,Flood,Flash flood,,5,,2017-0002\n"
    "01/09/2017,01/09/2017,50,7,6.1,Richter,Earthquake,Ground movement,2,5,,2017-0003\n"
)


def saved(tmp_path, text, suffix=".csv"):
    (path := tmp_path / "emdat.csv").write_text(text)
    if suffix == ".xlsx":
        pd.read_csv(path).to_excel(path := path.with_suffix(suffix), index=False, startrow=6)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("text", [CURRENT, FROM_2020, OLD], ids=["current", "2020", "old"])
def test_every_export_reads_alike(tmp_path, text, suffix):
    floods = read_floods(saved(tmp_path, text, suffix))
    assert floods["id"].str[:9].tolist() == ["2017-0001", "2017-0002", "2017-0003"]
    assert floods["began"].tolist() == pd.to_datetime(["2017-07-03", None, "2017-09-01"]).tolist()
    assert floods["ended"].tolist() == pd.to_datetime(["2017-07-15", None, "2017-09-01"]).tolist()
    assert floods["dead"].tolist() == [120, 0, 2]
    assert floods["displaced"].tolist() == [0 if text is OLD else 40, 0, 0]
    assert floods["cause"].tolist() == [
        "not given" if text is OLD else "rain",
        "not given",
        "unknown",
    ]
    assert floods["outline"].tolist() == ["circle", "point", "point"]
    assert floods.geometry[0].centroid.coords[0] == pytest.approx((-7, -12.5), abs=0.01)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("Storm,Tropical cyclone,,", "storm"),
        ("Storm,Storm surge,,", "surge"),
        ("Storm,Tornado,,", "unknown"),
        ("Flood,Coastal flood,,", "surge"),
        ("Flood,Flood (General),,Dam break", "dam"),
        ("Mass movement (wet),Landslide (wet),,Heavy rains", "unknown"),
    ],
)
def test_only_floods_get_a_cause(tmp_path, words, cause):
    text = CURRENT.replace("Flood,Riverine flood,,Heavy rains", words)
    assert read_floods(saved(tmp_path, text))["cause"][0] == cause


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Total Deaths", "Deaths in all", "no dead column, but has 'Deaths in all'"),
        ("2017,7,15", "2017,9,31", "line 2: ended is '2017-09-31', which is not a whole date"),
        ("Start Day", "Remark", "no began column"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_floods(saved(tmp_path, CURRENT.replace(old, new)))
