"""HDF5, which NetCDF-4 is built on, is not thread-safe: hold this lock while a file is open."""

import threading

NETCDF_LOCK = threading.Lock()
