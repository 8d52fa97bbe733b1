"""`dry_run`: what a build would fetch, and what it lacks."""

from dataclasses import dataclass

import shapely

from gffzarr.build import needs
from gffzarr.build.radar import choose_radar
from gffzarr.build.rasters import settings_of
from gffzarr.build.recipe import Recipe, RecipeSource
from gffzarr.build.tiling import grid_over, tiles_over
from gffzarr.errors import GffError, checks_keywords, one_line
from gffzarr.geo import size_km
from gffzarr.sources import static


@dataclass(frozen=True)
class Preview:
    """What a build or a forecast would fetch.

    `lacking` holds all that would stop the build: credentials, programs and radar.
    """

    lines: tuple[str, ...]
    lacking: tuple[str, ...]

    def __str__(self) -> str:
        lacking = [f"Lacking: {need}" for need in self.lacking] or ["Nothing is lacking."]
        return "\n".join([*self.lines, *lacking])


@checks_keywords
def dry_run(recipe: RecipeSource, *, bands: needs.Bands | None = None) -> Preview:
    """List what `build` would fetch, and what it lacks. The only requests are the search for radar.

    Parameters
    ----------
    recipe
        The ROI's place, day and sources: a YAML file, a dict or a `Recipe`.
    bands : dict, optional
        The bands to take of each daily layer. By default, all.

    Returns
    -------
    Preview
        Its `lacking` holds all that would stop the build. Printing it gives the list.

    Examples
    --------
    >>> import pathlib
    >>> from gffzarr.demo.event import invent_event
    >>> event = invent_event(pathlib.Path("event"), tiles_a_side=1)
    >>> recipe = {
    ...     "id": "my-flood",
    ...     "bbox": event.request["bbox"],
    ...     "date": event.request["date"],
    ...     "layers": ["hand"],
    ...     "sources": {"hand": {"files": "event/*-hand.tif"}},
    ... }
    >>> gffzarr.build.dry_run(recipe).lacking
    ()
    """
    recipe, bands = Recipe.load(recipe), bands or {}
    area, stored = recipe.geometry, needs.layers_of(recipe)
    names = list(dict.fromkeys([*stored, *needs.label_inputs(recipe)]))
    grid, (width, height) = grid_over(area), size_km(area)
    lines = [
        f"{recipe.roi_id}: {width:.0f} km × {height:.0f} km, {len(tiles_over(grid, area))} tiles"
    ]
    lacking = needs.lacking(recipe, stored, bands)
    sources = needs.context_sources(recipe, names, recipe.last_day, bands)
    for name in names:
        if name in sources:
            lines += sources[name].describe()
        elif files := needs.files_of(recipe, name):
            lines += [f"{name}: read {path}" for path in files]
        elif name in needs.STATIC:
            bounds = (needs.dem_context_grid(recipe) if name == "dem_context" else grid).bounds
            tiles = static.tile_urls(settings_of(recipe, name), shapely.box(*bounds))
            lines += [f"{name}: fetch parts of {urls[0]}" for urls in tiles.values()]
    if "s1" in names and not needs.only_online(recipe, ["s1"]):
        try:
            lines += _radar_lines(recipe)
        except GffError as error:
            lacking.append(one_line(error))
    return Preview(tuple(lines), tuple(lacking))


def _radar_lines(recipe: Recipe) -> list[str]:
    radar, settings = choose_radar(recipe), recipe.sources.s1
    verb = "download and process" if settings.provider == "asf" else "fetch parts of"
    share = radar.footprint.area / recipe.geometry.area
    origin = f", harmonised from {settings.harmonised_from}" if settings.harmonised_from else ""
    return [
        *(f"s1: {verb} {one}" for one in radar.before[-1:]),
        f"s1: covers {share:.0%} of the area, as {settings.backscatter}{origin}",
        *(f"floodmap: {verb} {one}" for one in (*radar.before[:-1], *radar.during)),
    ]
