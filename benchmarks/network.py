"""The README's commands on real chips: on a clean link, through outages, and on a slow link.

The chips are served as zips from an imitation of Zenodo, and the store is in MinIO. Each run must
end with the same bytes. What is compared is how many bytes crossed the link.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tests.support import real_release, servers
from tests.support.proxy import Link, Proxy
from tests.support.web import web_site

COMMANDS = {
    "ingest": "ingest zenodo:14184289 {store}",
    "train": "train {store} runs/utae --model utae --fold 0",
    "predict": "predict runs/utae {store} runs/utae-predictions",
    "evaluate": "evaluate {store} runs/utae-predictions --json",
}
# These record how fast the run was.
TIMED_FILES = ("history.csv", "resume.pt", "tensorboard")


class Outcome(NamedTuple):
    moved: dict[str, int]
    digests: dict[str, str]
    score: dict[str, Any]


def run_commands(
    zenodo: str, endpoint: str, link: Link, outage_seconds: float = 0, clean: Outcome | None = None
) -> Outcome:
    """An outage begins in each command once half of the clean run's bytes have crossed."""
    bucket, moved = servers.new_bucket(endpoint), {}
    with (
        TemporaryDirectory() as folder,
        Proxy(zenodo, link=link) as to_zenodo,
        Proxy(endpoint, link=link) as to_bucket,
    ):
        environment = os.environ | {
            "GFFZARR_ZENODO_URL": to_zenodo.endpoint(),
            "AWS_ENDPOINT_URL": to_bucket.endpoint(),
            "XDG_CACHE_HOME": f"{folder}/cache",
        }
        for number, (name, line) in enumerate(COMMANDS.items()):
            link.moved, began = 0, time.monotonic()
            if outage_seconds and clean:
                link.fail_after(clean.moved[name] // 2, outage_seconds, (503, "drop")[number % 2])
            command = [sys.executable, "-m", "gffzarr", *line.format(store=bucket.url).split()]
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{name} failed: {done.stderr}")
            if outage_seconds and "Waiting for" not in done.stderr:
                sys.exit(f"{name} did not say that it was waiting.")
            moved[name] = link.moved
            print(
                f"{name}: {link.moved / 1e6:.2f} MB, {time.monotonic() - began:.0f} s", flush=True
            )
        files = {
            str(path.relative_to(folder)): path.read_bytes()
            for path in Path(folder, "runs").rglob("*")
            if path.is_file() and not set(path.parts).intersection(TIMED_FILES)
        }
    objects = bucket.fs.cat(bucket.fs.find(bucket.name))
    files |= {key.partition("/")[2]: data for key, data in objects.items()}
    digests = {key: hashlib.sha256(data).hexdigest() for key, data in files.items()}
    return Outcome(moved, digests, json.loads(done.stdout))


def compare(name: str, outcome: Outcome, clean: Outcome) -> None:
    moved, digests, score = outcome
    differing = {key for key, _ in digests.items() ^ clean.digests.items()}
    ratios = ", ".join(f"{step} {moved[step] / clean.moved[step]:.3f}" for step in moved)
    print(f"{name}: {sum(moved.values()) / sum(clean.moved.values()):.3f} times the bytes")
    print(f"  {ratios}\n  of {len(digests)} files, these differ: {sorted(differing)}")
    print(f"  the same score: {score['overall'] == clean.score['overall']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds real/")
    parser.add_argument("--outage", type=float, default=120, help="seconds")
    parser.add_argument("--rate", type=float, default=1e6, help="bytes a second")
    parser.add_argument("--model", default="utae", help="logistic is far quicker")
    arguments = parser.parse_args()
    COMMANDS["train"] = COMMANDS["train"].replace("--model utae", f"--model {arguments.model}")
    os.environ.update(servers.ENVIRONMENT, GFFZARR_REQUIRE_MINIO="1")
    with TemporaryDirectory() as disk, servers.s3_server(disk) as endpoint, web_site() as site:
        real_release.publish(arguments.shared, site)
        clean = run_commands(site.url, endpoint, Link())
        print(
            f"IoU {clean.score['overall']['iou']:.3f}, partial: {clean.score['scored']['partial']}",
            flush=True,
        )
        compare("Outages", run_commands(site.url, endpoint, Link(), arguments.outage, clean), clean)
        compare("Slow link", run_commands(site.url, endpoint, Link(arguments.rate)), clean)


if __name__ == "__main__":
    main()
