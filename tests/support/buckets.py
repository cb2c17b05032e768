"""An S3 bucket, checked through a client other than the one that nextstop uses."""

import uuid

import boto3


class Bucket:
    """A new bucket, as boto3 sees it."""

    def __init__(self, url):
        self.client, self.name = boto3.client("s3", endpoint_url=url), uuid.uuid4().hex[:12]
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return self / key

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        """Every key, with the empty objects that stand for folders."""
        found = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [each["Key"] for each in found]

    def objects(self):
        return [key for key in self.keys() if not key.endswith("/")]
