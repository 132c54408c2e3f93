"""The operator's encryption settings reach every object that lake writes."""

import os

import lance
import servers
from tables import LIVE, appends, files, ids, write
from tiers import set_tier


def test_what_a_sweep_rewrites_or_moves_has_the_operators_key(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT", os.environ["AWS_ENDPOINT"])
    with servers.minio(kms_key="tenant-key") as endpoint:
        bucket, s3 = servers.new_bucket(endpoint), servers.client("s3", endpoint)
        write(uri := f"s3://{bucket}/t.lance", appends(range(5, 9)) + appends(range(29, 31)))
        lance.dataset(uri).create_scalar_index("id", "BTREE")
        before = files(f"s3://{bucket}")
        lake.env |= {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms", "AWS_SSE_KMS_KEY_ID": "tenant-key"}
        lake.register(uri)
        set_tier(lake, f"s3://{bucket}/cold")
        report = lake.sweep()
        assert min(report["bytes_written"], report["bytes_moved"]) > 0
        new = files(f"s3://{bucket}").keys() - before.keys()
        keys = {name: s3.head_object(Bucket=bucket, Key=name).get("SSEKMSKeyId", "") for name in new}
        assert {name for name, key in keys.items() if not key.endswith("tenant-key")} == set()
        assert any(name.startswith("cold/") for name in new)
        assert ids(uri) == LIVE[500:900] + LIVE[2900:]
