"""An imitation of ECMWF's open IFS archive, with invented weather."""

import json
import re
import threading

import numpy as np

HOUR = np.timedelta64(1, "h")
PATH = re.compile(
    r"open/(\d{8})/(\d\d)z/ifs/0p25/(\w+)/\1\2[0]{4}-(\d+)h-\3-(\w+)\.(?:index|grib2)"
)
ONE_STREAM_FROM = np.datetime64("2026-05-12T06")
# By our name: the name in an index, and ecCodes' number.
PARAMETERS = {
    "t2m": ("2t", 167),
    "d2m": ("2d", 168),
    "sp": ("sp", 134),
    "msl": ("msl", 151),
    "u10": ("10u", 165),
    "v10": ("10v", 166),
    "sd": ("sd", 141),
    "tp": ("tp", 228),
    "ssr": ("ssr", 176),
    "str": ("str", 177),
    "lsm": ("lsm", 172),
    **{f"swvl{n}": ("vsw", 260199) for n in (1, 2, 3, 4)},
}
TOTALS = ("tp", "ssr", "str")


class IfsArchive:
    """The archive's paths, streams, steps and indexes. A file is made when it is asked for.

    To stay small it covers only the published area, and has few members. Member N's totals are
    1 + N/10 times the truth. `last_step[run]` is how far a run has been published, `no_data[run]`
    a step whose index is there before its GRIB, and `sea(lat, lon)` where the soil is dry sea.
    """

    def __init__(self, site, truth, running):
        self.site, self.truth, self.running = site, truth, running
        self.url, self.lock = f"{site.url}/open", threading.Lock()
        self.first = self.last = np.datetime64("NaT")
        self.last_step, self.no_data, self.sea, self.like = {}, {}, None, {}

    def publish(self, bounds, first, last, members=3, names=tuple(PARAMETERS)):
        """The runs from `first` to `last`, with room round `bounds` for the context windows."""
        west, south, east, north = bounds
        self.lat = np.arange(np.ceil(north) + 2, np.floor(south) - 2.1, -0.25)
        self.lon = np.arange(np.floor(west) - 2, np.ceil(east) + 2.1, 0.25)
        self.first, self.last = np.datetime64(first, "h"), np.datetime64(last, "h")
        self.members, self.names = members, names

    def asked(self, suffix=""):
        """The paths that were asked for, in order."""
        return [path for path, _ in self.site.log if PATH.fullmatch(path) and path.endswith(suffix)]

    def prepare(self, path):
        """Put a step's two files on the site, if the archive has them."""
        if not (parts := PATH.fullmatch(path)):
            return
        date, hour, stream, step, kind = parts.groups()
        run, step = np.datetime64(f"{date[:4]}-{date[4:6]}-{date[6:]}T{hour}"), int(step)
        is_short = int(hour) % 12 != 0
        control = "scda" if is_short and run < ONE_STREAM_FROM else "oper"
        last = self.last_step.get(str(run), 144 if is_short else 360)
        if not (
            self.first <= run <= self.last
            and int(hour) % 6 == 0
            and (stream, kind) in ((control, "fc"), ("enfo", "ef"))
            and step <= last
            and step % (3 if step <= 144 else 6) == 0
        ):
            return
        stem = path.rpartition(".")[0]
        with self.lock:
            if f"{stem}.index" not in self.site.files:
                index, data = self.files(run, step, stream)
                if self.no_data.get(str(run)) != step:
                    self.site.files[f"{stem}.grib2"] = data
                self.site.files[f"{stem}.index"] = index

    def files(self, run, step, stream):
        members = [0]
        if stream == "enfo":
            members = range(0 if run < ONE_STREAM_FROM else 1, self.members + 1)
        lines, data = [], b""
        for member in members:
            for name in self.names:
                if name == "sd" and run < np.datetime64("2025-11-20"):
                    continue
                field = self.message(name, run, step, member)
                entry = {"stream": stream, "step": str(step), "param": PARAMETERS[name][0]}
                entry["type"] = "pf" if member else "cf" if stream == "enfo" else "fc"
                entry |= {"number": str(member)} if member else {}
                entry["levtype"] = "sol" if name.startswith("swvl") else "sfc"
                entry |= {"levelist": name[-1]} if name.startswith("swvl") else {}
                lines.append(json.dumps(entry | {"_offset": len(data), "_length": len(field)}))
                data += field
        return "".join(f"{line}\n" for line in lines).encode(), data

    def message(self, name, run, step, member):
        from tests.support.grib import message

        lat, lon, stamps = self.lat, self.lon, [run + step * HOUR]
        sea = self.sea(lat[:, None], lon) if self.sea else False
        if name == "lsm":
            values = np.where(sea, 0, 1)
        elif name in TOTALS:
            values = self.running(name, stamps, lat, lon, run)[0] * (1 + member / 10)
        else:
            values = np.where(
                sea & name.startswith("swvl"), 0, self.truth(name, stamps, lat, lon)[0]
            )
        keys = {} if name in self.like else {"tablesVersion": 32, "paramId": PARAMETERS[name][1]}
        if name.startswith("swvl"):
            keys |= {"typeOfLevel": "soilLayer", "topLevel": int(name[-1]) - 1}
            keys |= {"bottomLevel": int(name[-1])}
        if name in TOTALS:
            keys["stepType"] = "accum"
        keys["stepRange"] = f"0-{step}" if name in TOTALS else str(step)
        return message(values, run, lat, lon, like=self.like.get(name), bitsPerValue=16, **keys)
