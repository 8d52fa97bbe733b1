"""The README's own commands, with no extra flag, on real chips in the published zips."""

import json
import shlex

import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from tests.support import real_release
from tests.support.web import web_site
from tests.test_docs import ROOT, blocks, briefly  # noqa: F401


def run(*words):
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 0, (words, result.output, result.exception)
    return result.stdout


@pytest.mark.usefixtures("briefly")
def test_the_readme_goes_from_zenodo_to_a_whole_score(shared, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    s3.fs.clear_instance_cache()
    text = "".join(text for kind, text in blocks(ROOT / "README.md") if kind == "sh")
    lines = (
        shlex.split(line, comments=True)
        for line in text.replace("s3://bucket", s3.url).splitlines()
    )
    commands = {words[1]: words[1:] for words in lines if words[:1] == ["gffzarr"]}
    with web_site() as site:
        release = real_release.publish(shared, site)
        monkeypatch.setenv("GFFZARR_ZENODO_URL", site.url)
        printed = {
            name: run(*commands[name])
            for name in ("ingest", "info", "train", "predict", "evaluate")
        }
        assert not any("extras" in path for path, _ in site.log)

        store = gffzarr.open(f"{s3.url}/gff")
        assert store.roi_table.partition.to_dict() == release.benchmark
        assert store.extras == sorted(release.extras)
        assert f"Radar snapped to the ROI's grid: {release.off_grid} (0 rows, " in printed["ingest"]
        assert "absent" not in printed["info"] and "partial" not in printed["evaluate"].lower()
        scores = json.loads(run(*commands["evaluate"], "--json"))
        tested = [roi for roi, partition in release.benchmark.items() if partition == 0]
        assert (scores["scored"]["rois"], scores["scored"]["partial"]) == (tested, False)
        labels = store.tiles.query("partition == 0")[["n_background", "n_flooded"]].sum().tolist()
        assert [sum(row) for row in scores["overall"]["counts"]] == labels

        run(*commands["ingest"], "--extras")
        extras = gffzarr.open(f"{s3.url}/gff").tiles.query("partition == -1")
        assert set(extras.roi) == set(release.extras)
        # Only the ensemble's labels have any flood.
        assert extras.groupby("roi").n_flooded.sum().all()
        again = json.loads(run(*commands["evaluate"], "--json"))
        assert (again["overall"], again["scored"]["partial"]) == (scores["overall"], False)
