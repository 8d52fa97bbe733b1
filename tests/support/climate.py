"""Invented weather, rivers and basins, and a loopback CDS, EWDS, ARCO, IFS and figshare.

with climate_service() as service:        # the key is KEY, in CDSAPI_KEY
    service.publish_basins(bounds)
    settings = service.settings()         # {"era5": {"url": ...}, ...}, for a recipe
"""

import hashlib
import json
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr

from gffzarr.hydroatlas_bands import ALL_BANDS
from gffzarr.io.hdf5 import NETCDF_LOCK
from tests.support.ifs import IfsArchive
from tests.support.web import Site, _Handler, zipped

KEY = "00000000-dummy-token-0000"
SIGNATURE = "dummy-signature"
HOUR, DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
# By the name in files: the name in requests, the unit, a typical value and its swing.
FIELDS = {
    "t2m": ("2m_temperature", "K", 290, 5),
    "d2m": ("2m_dewpoint_temperature", "K", 283, 4),
    "sp": ("surface_pressure", "Pa", 98000, 500),
    "msl": ("mean_sea_level_pressure", "Pa", 101000, 500),
    "u10": ("10m_u_component_of_wind", "m s**-1", 1, 2),
    "v10": ("10m_v_component_of_wind", "m s**-1", -1, 2),
    **{f"swvl{n}": (f"volumetric_soil_water_layer_{n}", "m**3 m**-3", n / 20 + 0.2, 0.05)
       for n in (1, 2, 3, 4)},
    "sd": ("snow_depth_water_equivalent", "m of water equivalent", 0.004, 0.001),
    "tp": ("total_precipitation", "m", 4e-4, 1.3e-4),
    "ssr": ("surface_net_solar_radiation", "J m**-2", 6e5, 2e5),
    "str": ("surface_net_thermal_radiation", "J m**-2", -2e5, 5e4),
    "pev": ("potential_evaporation", "m", -3e-4, 1e-4),
    "avg_dis": ("average_river_discharge_in_the_last_24_hours", "m**3 s**-1", 60, 20),
    "rowe": ("runoff_water_equivalent", "kg m**-2", 3, 1),
    "swir": ("soil_wetness_index", "Numeric", 0.6, 0.1),
}  # fmt: skip
ACCUMULATED = ("tp", "ssr", "str", "pev")
GLOFAS = "cems-glofas-historical"
GLOFAS_GAP = np.datetime64("2024-12-31")
QUEUE_IS_FULL = (
    "Number queued requests for this dataset is temporarily limited. Please configure your "
    "scripts accordingly"
)
# Each dataset's step, and one cell's centre.
LATTICES = {
    "reanalysis-era5-single-levels": (0.25, 0),
    "reanalysis-era5-land": (0.1, 0),
    GLOFAS: (0.05, 0.025),
}


def truth(name, stamps, lat, lon):
    """[time, lat, lon]: smooth round the globe. For an accumulation, the hour ending at a stamp."""
    _, _, typical, swing = FIELDS[name]
    hours = (np.asarray(stamps) - np.datetime64("2000-01-01")) / HOUR
    when = 0.6 * np.sin(hours * np.pi / 12) + 0.4 * np.sin(hours / 37)
    where = np.add.outer(np.sin(np.radians(lat) * 17), np.sin(np.radians(lon) * 13 + 1))
    return typical + swing * np.add.outer(when, where)


def running(name, stamps, lat, lon, start=None):
    """Totals since `start`, or since the midnight before each stamp."""
    totals = []
    for stamp in np.asarray(stamps, "M8[h]"):
        since = (stamp - HOUR).astype("M8[D]") if start is None else np.datetime64(start)
        totals.append(truth(name, np.arange(since + HOUR, stamp + HOUR), lat, lon).sum(axis=0))
    return np.array(totals)


def dataset(names, stamps, lat, lon, accumulate=truth):
    """In the layout that the CDS has used since 2024."""
    stamps, dims = np.asarray(stamps, "M8[ns]"), ("valid_time", "latitude", "longitude")
    fields = {
        name: (
            dims,
            (accumulate if name in ACCUMULATED else truth)(name, stamps, lat, lon).astype("f4"),
            {"units": FIELDS[name][1]},
        )
        for name in names
    }
    extra = {"number": 0, "expver": ("valid_time", ["0001"] * len(stamps))}
    return xr.Dataset(fields, {"valid_time": stamps, "latitude": lat, "longitude": lon, **extra})


def netcdf_bytes(data):
    with tempfile.TemporaryDirectory() as folder, NETCDF_LOCK:
        data.to_netcdf(Path(folder, "data.nc"), engine="netcdf4")
        return Path(folder, "data.nc").read_bytes()


def write_forecast(path, bounds, start, days):
    """A 6-hourly forecast of every weather variable at 0.25°, laid out as cfgrib would."""
    west, south, east, north = bounds
    lat = np.arange(np.ceil(north) + 1, np.floor(south) - 1.1, -0.25)
    lon = np.arange(np.floor(west) - 1, np.ceil(east) + 1.1, 0.25)
    start, steps = np.datetime64(start, "h"), np.arange(0, 24 * days + 1, 6) * HOUR
    data = dataset(list(FIELDS)[:-3], start + steps, lat, lon, lambda *a: running(*a, start))
    data = data.assign_coords(step=("valid_time", steps.astype("m8[ns]")), time=start)
    Path(path).write_bytes(netcdf_bytes(data.swap_dims(valid_time="step")))
    return path


def invent_basins(bounds, size=0.5):
    """Square basins over `bounds`, with all 281 attributes."""
    west, south, east, north = bounds
    x, y = np.meshgrid(
        np.arange(np.floor(west), east, size), np.arange(np.floor(south), north, size)
    )
    x, y = (x.ravel() + 180) % 360 - 180, y.ravel()
    values = np.random.default_rng(0).integers(1, 19, (len(ALL_BANDS), len(x)), np.int32)
    columns = {"HYBAS_ID": 2120000010.0 + 10 * np.arange(len(x))}
    columns |= dict(zip(ALL_BANDS, values, strict=True))
    return gpd.GeoDataFrame(columns, geometry=shapely.box(x, y, x + size, y + size), crs=4326)


def write_basin_atlas(path, bounds):
    """An invented BasinATLAS: a .gpkg or a .gdb, by its suffix."""
    driver = "OpenFileGDB" if Path(path).suffix == ".gdb" else "GPKG"
    basins = invent_basins(bounds)
    basins[:1].to_file(path, layer="BasinATLAS_v10_lev01", driver=driver)
    basins.to_file(path, layer="BasinATLAS_v10_lev12", driver=driver)
    return path


class ClimateService(Site):
    """`api` is both the CDS and the EWDS. Data ends at the stamp `until`, and GloFAS's consolidated
    product at `consolidated_until`. `sea(lat, lon)` masks the land products.

    `submitted` lists each job's dataset and request. Besides `faults` by path, `post_faults` are
    statuses for the next submissions, `download_faults` go to the next result, `job_errors` fail
    the next jobs, and each job is reported as queued `queued_polls` times. A post fault of "lost"
    queues the job and hangs up. A job leaves the queue only by being polled or cancelled.

    A dataset takes `cap` queued jobs, and `refused` counts those beyond it. They are accepted and
    then rejected, or get HTTP 400 at once if `rejects_later` is false. GloFAS's consolidated
    product lacks `GLOFAS_GAP`. `agents` holds every User-Agent.
    """

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _ClimateHandler
        self.api = f"{self.url}/api"
        self.until = self.consolidated_until = np.datetime64("2100-01-01T00")
        self.sea, self.licensed, self.queued_polls = None, True, 0
        self.submitted, self.post_faults, self.download_faults, self.job_errors = [], [], [], []
        self.jobs, self.lock = {}, threading.Lock()
        self.cap, self.rejects_later, self.refused = 3, True, 0
        self.ifs = IfsArchive(self, truth, running)

    def queued(self, name=None):
        """The ids of the jobs in the queue, oldest first."""
        return [
            job_id
            for job_id, job in list(self.jobs.items())
            if job["status"] == "accepted" and name in (None, job["dataset"])
        ]

    def add_job(self, name, request, job_id=None, status="accepted", error=None):
        job_id = job_id or uuid4().hex
        self.jobs[job_id] = {"dataset": name, "request": request, "status": status}
        self.jobs[job_id] |= {"polls": self.queued_polls, "error": error}
        return job_id

    def settings(self):
        weather = {"url": self.api, "forecast_url": self.ifs.url}
        daily = {"era5": weather, "era5_land": dict(weather), "glofas": {"url": self.api}}
        return {**daily, "hydroatlas": {"url": f"{self.url}/v2/articles/9890531"}}

    def publish_basins(self, bounds):
        """As figshare would."""
        with tempfile.TemporaryDirectory() as folder:
            files = write_basin_atlas(Path(folder, "BasinATLAS_v10.gdb"), bounds).iterdir()
            data = zipped({f"BasinATLAS_v10.gdb/{file.name}": file.read_bytes() for file in files})
        listed = {
            "name": "BasinATLAS_Data_v10.gdb.zip",
            "size": len(data),
            "computed_md5": hashlib.md5(data).hexdigest(),
            "download_url": f"{self.url}/files/20082137",
        }
        self.files["files/20082137"] = data
        self.files["v2/articles/9890531"] = json.dumps({"files": [listed]}).encode()

    def publish_arco(
        self, first, last, bounds, names=("t2m", "d2m", "sp", "msl", "u10", "v10", "tp")
    ):
        """A Zarr 2 store with a chunk an hour, longitudes 0–360, and unwritten days at each end.

        To stay small it has only the latitudes of `bounds`. Returns its address.
        """
        lat = np.arange(np.ceil(bounds[3]), np.floor(bounds[1]) - 0.1, -0.25, dtype="f4")
        stamps = np.arange(np.datetime64(first) - DAY, np.datetime64(last) + 2 * DAY, HOUR)
        data = dataset(names, stamps, lat, np.arange(0, 360, 0.25, dtype="f4"))
        data = data.drop_vars(["number", "expver"]).rename(valid_time="time")
        data = data.where(data.time.isin(stamps[24:-24].astype("M8[ns]")))
        data = data.rename({name: FIELDS[name][0] for name in names}).assign_attrs(
            valid_time_start=first, valid_time_stop=first, valid_time_stop_era5t=last
        )
        objects, chunks = {}, {name: {"chunks": (1, len(lat), 1440)} for name in data}
        data.to_zarr(objects, zarr_format=2, consolidated=True, encoding=chunks)
        self.files |= {f"arco/{key}": value.to_bytes() for key, value in objects.items()}
        return f"{self.url}/arco"

    def answer(self, name, request):
        """A job's file. Raises a ValueError with the service's reason if there is none."""
        [year], [month] = request["year"], request["month"]
        days = np.array([f"{year}-{month}-{day}" for day in request["day"]], "M8[D]")
        names = [key for key, field in FIELDS.items() if field[0] in request["variable"]]
        if name == GLOFAS:
            [product], spans = request["product_type"], request["timespan"]
            stamps = days + DAY
            if product == "consolidated":
                stamps = stamps[(stamps <= self.consolidated_until) & (days != GLOFAS_GAP)]
            names = [n for n in names if ("instantaneous" if n == "swir" else "time_mean") in spans]
        else:
            stamps = np.add.outer(days, [int(time[:2]) * HOUR for time in request["time"]]).ravel()
        stamps = stamps[stamps <= self.until]
        if len(names) * len(stamps) > 6000:
            raise ValueError("cost limits exceeded. Your request is too large")
        if len(names) < len(request["variable"]) or (name == GLOFAS and not len(stamps)):
            raise ValueError("Request has not produced a valid combination of values")
        if not len(stamps):
            raise ValueError("None of the data you have requested is available yet")
        (north, west, south, east), (step, centre) = request["area"], LATTICES[name]
        if not -180 <= west < east <= 180:
            raise ValueError("invalid area")
        # As the CDS does, start the grid at the area's corner, on the native lattice or not.
        lat = np.arange(north - centre, south - 1e-6, -step).round(6)
        lon = np.arange(west + centre, east + 1e-6, step).round(6)
        if name == GLOFAS and east < 0:
            lon += 360
        data = dataset(names, stamps, lat, lon, running if name.endswith("land") else truth)
        if self.sea and step < 0.25:
            data = data.where(~self.sea(data.latitude, data.longitude))
        kinds = {
            "instant": [key for key in names if key not in ACCUMULATED],
            "accum": [key for key in names if key in ACCUMULATED],
        }
        members = {
            f"data_stream-oper_stepType-{kind}.nc": netcdf_bytes(data[keys])
            for kind, keys in kinds.items()
            if keys
        }
        if len(members) > 1 or request["download_format"] == "zip":
            return zipped(members)
        return next(iter(members.values()))


class _ClimateHandler(_Handler):
    def parse_request(self):
        if parsed := super().parse_request():
            self.server.agents.add(self.headers.get("User-Agent"))
        return parsed

    def json(self, status, body):
        data = json.dumps(body).encode()
        self.reply(status, data, {"Content-Type": "application/json"})

    def refused(self):
        if self.headers.get("PRIVATE-TOKEN") != KEY:
            self.json(401, {"title": "Authentication failed"})
        return self.headers.get("PRIVATE-TOKEN") != KEY

    def do_POST(self):
        site, name = self.server, self.path.split("/")[-2]
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        if self.refused():
            return None
        fault = site.post_faults.pop(0) if site.post_faults else None
        if isinstance(fault, int):
            return self.json(fault, {"title": "Try again later"})
        if not site.licensed:
            return self.json(403, {"title": "required licences not accepted"})
        try:
            data = site.answer(name, request)
        except (KeyError, ValueError) as error:
            return self.json(400, {"title": "invalid request", "detail": str(error)})
        with site.lock:
            if len(site.queued(name)) >= site.cap:
                site.refused += 1
                if not site.rejects_later:
                    return self.json(400, {"title": "invalid request", "detail": QUEUE_IS_FULL})
                job = site.add_job(name, request, status="rejected", error=QUEUE_IS_FULL)
            else:
                site.submitted.append((name, request))
                error = site.job_errors.pop(0) if site.job_errors else None
                job = site.add_job(name, request, f"job-{len(site.submitted)}", error=error)
                site.files[f"cache/{job}"] = data
                site.faults[f"cache/{job}"], site.download_faults = site.download_faults, []
        if fault == "lost":
            return None
        link = {"rel": "monitor", "href": f"{site.api}/retrieve/v1/jobs/{job}"}
        return self.json(201, {"jobID": job, "status": "accepted", "links": [link]})

    def do_GET(self):
        site, path = self.server, urlsplit(self.path).path
        if not path.startswith("/api/"):
            site.ifs.prepare(path[1:])
            return super().do_GET()
        if path == "/api/catalogue/v1/messages":
            return self.json(200, {"messages": []})
        if path == "/api/retrieve/v1/jobs":
            return self.refused() or self.list_jobs(parse_qs(urlsplit(self.path).query))
        kind, name, *results = path.removeprefix("/api/retrieve/v1/").split("/")
        if name not in (LATTICES if kind == "processes" else site.jobs):
            return self.json(404, {"title": "not found"})
        if kind == "processes":
            return self.json(200, {"id": name})
        if self.refused():
            return None
        job = site.jobs[name]
        if results and job["error"]:
            return self.json(
                400, {"title": f"The job was {job['status']}", "traceback": job["error"]}
            )
        if results:
            href = f"{site.url}/cache/{name}?signature={SIGNATURE}"
            asset = {"href": href, "file:size": len(site.files[f"cache/{name}"])}
            return self.json(200, {"asset": {"value": asset}})
        job["polls"] -= 1
        if job["status"] == "accepted" and job["polls"] < 0:
            job["status"] = "failed" if job["error"] else "successful"
        return self.json(
            200, self.describe(name) | {"metadata": {"request": {"ids": job["request"]}}}
        )

    def do_DELETE(self):
        if not self.refused():
            job_id = self.path.rpartition("/")[2]
            self.server.jobs[job_id]["status"] = "dismissed"
            self.json(200, self.describe(job_id))

    def describe(self, job_id):
        job, url = self.server.jobs[job_id], f"{self.server.api}/retrieve/v1/jobs/{job_id}"
        links = [{"rel": "self", "href": url}]
        return {
            "jobID": job_id,
            "processID": job["dataset"],
            "status": job["status"],
            "links": links,
        }

    def list_jobs(self, query):
        jobs = [self.describe(job_id) for job_id in list(self.server.jobs)]
        jobs = [job for job in jobs if job["status"] in query.get("status", [job["status"]])]
        oldest_first = query.get("sortby") == ["created"]
        self.json(200, {"jobs": jobs if oldest_first else jobs[::-1], "links": []})


@contextmanager
def climate_service():
    with ClimateService() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
