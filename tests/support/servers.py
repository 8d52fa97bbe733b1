"""An S3 server on loopback: MinIO where it is installed, and moto's otherwise."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import s3fs

KEY, SECRET = "dummy-key", "dummy-secret"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    # Anything that forgets its endpoint meets a closed port, not AWS.
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "MINIO_UPDATE": "off",
    # Or gcsfs would ask Google, over gRPC, what kind of bucket it has.
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    # Or it might ask the cloud's metadata server what kind of machine this is.
    "GCSFS_NO_TELEMETRY": "true",
    "NO_GCE_CHECK": "true",
}


def find_minio():
    return shutil.which("minio") or shutil.which("minio", path=Path(sys.executable).parent)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Bucket:
    name: str
    endpoint: str

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def options(self):
        return {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}

    @property
    def arguments(self):
        return [f"--storage-option={key}={value}" for key, value in self.options.items()]

    @property
    def fs(self):
        return s3fs.S3FileSystem(use_listings_cache=False, **self.options)


def new_bucket(endpoint):
    bucket = Bucket(f"b{uuid4().hex[:12]}", endpoint)
    bucket.fs.mkdir(bucket.name)
    return bucket


@contextmanager
def s3_server(folder):
    """Yields the endpoint."""
    port, minio = free_port(), find_minio()
    if minio:
        command, ready = (
            [minio, "server", folder, "--address", f"127.0.0.1:{port}"],
            "minio/health/cluster",
        )
    elif os.environ.get("GFFZARR_REQUIRE_MINIO"):
        raise RuntimeError("GFFZARR_REQUIRE_MINIO is set, and minio is not on PATH.")
    else:
        command, ready = (
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
            "",
        )
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off"}
    endpoint = f"http://127.0.0.1:{port}"
    server = subprocess.Popen(
        command,
        env=os.environ | ENVIRONMENT | settings,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 90
        while not _answers(f"{endpoint}/{ready}"):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start.")
            time.sleep(0.05)
        yield endpoint
    finally:
        server.kill()
        server.wait()


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2):
            return True
    except OSError:
        return False
