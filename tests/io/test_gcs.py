from concurrent.futures import ThreadPoolExecutor

import pytest

import gffzarr
from gffzarr.errors import StoreError
from gffzarr.ingest import ingest
from gffzarr.io import Storage, claim
from tests.support import releases
from tests.support.gcs import gcs_bucket

pytest.importorskip("gcsfs")


@pytest.fixture
def bucket(policy):
    policy.patience = policy.first_contact = 20.0
    with gcs_bucket() as bucket:
        yield bucket


@pytest.fixture
def storage(bucket):
    return Storage(f"{bucket.url}/gff", bucket.options)


def adding(letter):
    return lambda old: bytes(sorted({*(old or b""), *letter}))


def test_objects_are_written_listed_and_deleted(storage):
    assert storage.is_empty()
    storage.check_commits()
    storage.write_many({f"a/{number}": b"x" for number in range(120)})
    storage.write_stream("b[1] +.bin", [b"12", b"345"])
    assert (storage.read("b[1] +.bin"), len(storage.find("a"))) == (b"12345", 120)
    storage.delete_folder("a")
    assert list(storage.list()) == ["b[1] +.bin"]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("caches", [False, True])
def test_a_write_between_reading_and_writing_is_not_lost(bucket, storage, exists, caches):
    bucket.caches, rivals = caches, [b"b"]
    if exists:
        bucket.put("gff/letters", b"a", {})
        storage.read("letters")

    def change(old):
        if rivals:
            storage.update("letters", adding(rivals.pop()))
        return adding(b"ac")(old)

    assert storage.update("letters", change) == bucket.objects["gff/letters"][0] == b"abc"
    assert bucket.refusals == 1


def test_concurrent_updates_all_land_though_a_reply_is_lost(bucket, storage):
    bucket.lost_replies.add("gff/letters")
    letters = [bytes([letter]) for letter in b"abcdefgh"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda letter: storage.update("letters", adding(letter)), letters))
    assert storage.read("letters") == b"abcdefgh"


def test_a_claimed_place_refuses_a_second_writer(storage):
    with claim(storage), pytest.raises(StoreError, match="is being written"), claim(storage):
        pass


def test_two_ingests_at_once_both_land(world, bucket, storage):
    rois, bucket.caches = releases.ids(world), True
    options = {"storage_options": bucket.options, "progress": False}
    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(ingest, world, storage.url, rois=chosen, layers=[layer], **options)
            for chosen, layer in ((rois[:1], "hand"), (rois[:2], "dem_context"))
        ]
        assert all(job.result().ingested for job in jobs)
    both = gffzarr.open(storage.url, bucket.options)
    assert both.roi_table.layers.tolist() == ["hand,floodmap,dem_context", "floodmap,dem_context"]
    assert gffzarr.verify(both, world).ok
