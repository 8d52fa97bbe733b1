"""Each public call documents its parameters and its result, and its example runs."""

import doctest
import inspect
import re
from functools import reduce

import pytest

import gffzarr
from gffzarr.errors import InputError
from gffzarr.training import Settings

IN_PACKAGES = """
    Store.absent Store.cube Store.events Store.info Store.lacking Store.patches Store.select
    Store.split_rois Store.statistics
    build.Recipe.load build.build build.dry_run curate.audit curate.read_floods
    curate.select curate.split forecast.dry_run forecast.forecast ingest.ingest labels.blend
    labels.classify labels.label labels.postprocess labels.split_water models.build plot.curves
    plot.outcomes plot.roi plot.rois plot.skill plot.tile plot.worst_tiles scoring.pool
    scoring.pool_histograms scoring.probability_metrics
    scoring.skill training.Run.open training.Settings.load training.save_run
""".split()  # noqa: SIM905
CALLS = [name for name in gffzarr.__all__ if inspect.isfunction(getattr(gffzarr, name))]
CALLS += IN_PACKAGES


def public(name):
    return reduce(getattr, name.split("."), gffzarr)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One working folder for all examples, so that those that predict the same resume."""
    return tmp_path_factory.mktemp("examples")


@pytest.fixture(scope="module")
def names(store, tmp_path_factory):
    settings = {"model": "logistic", "inputs": ["hand"], "epochs": 1}
    run = gffzarr.train(store, tmp_path_factory.mktemp("run"), settings)
    return {"gffzarr": gffzarr, "store": store, "roi": store.roi_table.index[0], "run": run}


@pytest.mark.parametrize("name", [*CALLS, "curate.import_kurosiwo"])
def test_the_parameters_and_the_result_are_described(name):
    text = inspect.getdoc(public(name))
    parameters, returns, _ = text.partition("\nReturns\n-------\n")
    assert returns
    lines = re.findall(r"^(\S[^:\n]*)", parameters.partition("\n----------\n")[2], re.M)
    described = {word.strip(" *") for line in lines for word in line.split(",")}
    if name == "dataset":
        # It refers to the loader for the keywords that they share.
        shared = set(inspect.signature(gffzarr.loader).parameters)
        described |= shared & set(inspect.signature(gffzarr.dataset).parameters)
    assert described == set(inspect.signature(public(name)).parameters) - {"self"}


@pytest.mark.parametrize("name", [*CALLS, "Store", "SampleSpec"])
def test_the_example_runs(name, names, folder, monkeypatch):
    monkeypatch.chdir(folder)
    text, said = inspect.getdoc(public(name)), []
    example = doctest.DocTestParser().get_doctest(text, dict(names), name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example, out=said.append)
    assert attempted and not failed, "".join(said)


def test_train_spells_out_every_setting():
    own = {"store", "run", "settings", "storage_options", "progress", "log"}
    assert set(inspect.signature(gffzarr.train).parameters) == own | set(Settings.model_fields)


def test_one_name_may_stand_for_a_list_where_that_is_documented(store, world, names, tmp_path):
    roi = names["roi"]
    assert gffzarr.copy(store, tmp_path / "copy", rois=roi, layers="hand") == [roi]
    report = gffzarr.ingest.ingest(world, tmp_path / "new", rois=roi, layers="hand")
    assert report.ingested == [roi]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("open(3)", "`store=` takes a string or a path or an open store, not 3"),
        ("open(None)", "`store=` takes .*, not None"),
        ("open('x', 'anon')", "`storage_options=` takes a dict, not a string"),
        ("open(store, anon=True)", "Unknown option 'anon'"),
        ("loader(store, inputs='s1')", "`inputs=` takes a list, not one string"),
        ("loader(store, bands=['VV'])", "`bands=` takes a dict, not a value of type list"),
        ("loader(store, fold='0')", "fold.*'0'"),
        ("loader(store, window_degrees='2')", "`window_degrees=` takes a number, not a string"),
        ("loader(store, transform=3)", "`transform=` takes a function, not 3"),
        ("loader(store, tiles=[1])", "tiles"),
        ("train(store, 'out', epoch=3)", "Unknown option 'epoch'. Did you mean 'epochs'"),
        ("train(store, 'out', epochs='ten')", "epochs is 'ten'"),
        ("train(store, None)", "`run=` takes a string or a path, not None"),
        ("predict(run, store, 'out', overwrite='no')", "`overwrite=` takes True or False"),
        ("predict(run, store, 'out', batch_size='4')", "batch_size"),
        ("predict(3, store, 'out')", "model"),
        ("evaluate(store, None)", "`predictions=` takes a string or a path, not None"),
        ("benchmark(store, 'out', folds=0)", "`folds=` takes a list, not 0"),
        ("benchmark(store, 'out', epoch=1)", "Did you mean 'epochs'"),
        ("export(store, roi, 'out', layers='hand')", "`layers=` takes a list, not one string"),
        ("plot.tile(store, roi, 'first')", "tile"),
        ("Store.events(store, days='3')", "days"),
    ],
)
def test_a_wrong_argument_gets_one_line(call, message, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message) as caught:
        eval(f"gffzarr.{call}", dict(names))
    assert "\n" not in str(caught.value)
    assert not list(tmp_path.iterdir())
