"""Flood labels from Sentinel-1: the tile search, the mappers, blending and cleaning.

    labels = label(post, pre, grid=grid, hand=hand, dem=dem, worldcover=cover, rivers=rivers)

`post` and `pre` are each a scene or a list of scenes, `pre` oldest first. A scene is one of:

- a GeoTIFF's path or URL, or a tuple of two (VV and VH), in dB or linear and on any grid;
- a source: `source(grid, windows)` yields linear VV and VH for each window, as float32 [2, y, x]
  with NaN for nodata (`store.jobs.FineSource`, such as `geo.Warped`). It is asked only for
  the parts that the search reaches, and must pickle to run on a cluster;
- `Scene(source, name)`, so that the labels record its name.

`hand`, `dem` and `worldcover` are files, lists of files or sources of [1, y, x]. `rivers` is a
vector file or a GeoDataFrame with `riv_tc_usu`; without it the whole grid is mapped. `mapper` is
one of `MAPPERS` or a `Mapper`. If no pixel has radar, `NothingToMap` is raised. The result has:

- `floodmap`: a `Mosaic`, compressed in memory. `.read(window)` gives uint8 [y, x], and it is a
  `FineSource` itself, for any grid on the same pixels. `members` has an ensemble's other maps;
- `rowcols` [tile, 2] and `tiles` (a DataFrame with class counts), on the 224 lattice of `grid`.
  Where the grid's size is no multiple of 224, the last tiles pass its edge, and are 255 there;
- `scene`, the position in `post` of the scene with the largest flood; `flood_km2` and
  `flooded_tiles`; and `attributes`, flat JSON that names the mapper.

`postprocess`, `blend`, `classify` and `split_water` are the same steps for xarray objects.
`label_to` and `postprocess_to` are the commands, which write their results.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
