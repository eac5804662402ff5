"""Amazon S3, and the stores that imitate it. botocore finds the credentials and signs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import requests

from cubetally.errors import UserError
from cubetally.io.bytestores.buckets import BucketStore, address, no_credentials
from cubetally.io.bytestores.transport import TryAgain
from cubetally.system.extras import import_extra

METADATA_PROVIDERS = ("iam-role", "container-role")


@dataclass
class _Access:
    endpoint: str | None
    region: str
    keys: Any  # botocore's credentials, which renew themselves; None if anonymous


class S3Store(BucketStore):
    """`s3://bucket`."""

    remedy = "Check the AWS credentials and `storage.region`. For public data, set `storage: {anonymous: true}`."

    def _find_credentials(self) -> _Access:
        session = import_extra("botocore.session", "cloud", "Reading s3://").Session()
        with self._explaining():
            profile = session.get_scoped_config()
            service = session.full_config.get("services", {}).get(profile.get("services"), {}).get("s3", {})
            endpoints = [self.storage.endpoint, os.getenv("AWS_ENDPOINT_URL_S3"), os.getenv("AWS_ENDPOINT_URL")]
            endpoints += [service.get("endpoint_url"), profile.get("endpoint_url")]
            region = self.storage.region or os.getenv("AWS_REGION") or session.get_config_variable("region")
            keys = None if self.storage.anonymous else self._keys(session)
        return _Access(next(filter(None, endpoints), None), region or "us-east-1", keys)

    def _keys(self, session: Any) -> Any:
        if not self.storage.instance_credentials:
            session.set_config_variable("defaults_mode", "legacy")  # `auto` asks the metadata service for the region
            for method in METADATA_PROVIDERS:
                session.get_component("credential_provider").remove(method)
            for profile in session.full_config["profiles"].values():  # a role may name the service as its source
                if profile.get("credential_source", "Environment").lower() != "environment":
                    profile.clear()
        if (keys := session.get_credentials()) is None:
            raise no_credentials(self.root, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
        return keys

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """botocore's messages may quote a file of keys or a helper's output, so only their kind is passed on."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"{self.root}: the AWS settings or credentials cannot be used ({type(error).__name__}). "
                "`aws sts get-caller-identity` shows why."
            ) from None

    def _prepare(self, path: str, query: Mapping[str, str], headers: dict[str, str]) -> requests.PreparedRequest:
        access = self.credentials
        host = f"s3.{access.region}.amazonaws.com" + (".cn" if access.region.startswith("cn-") else "")
        if access.endpoint or "." in self.bucket:  # Amazon's certificate covers no bucket with a dot
            base = f"{(access.endpoint or f'https://{host}').rstrip('/')}/{self.bucket}"
        else:
            base = f"https://{self.bucket}.{host}"
        request = requests.Request("GET", address(base, path, query), headers).prepare()
        if access.keys:
            from botocore.auth import S3SigV4Auth
            from botocore.awsrequest import AWSRequest

            with self._explaining():
                keys = access.keys.get_frozen_credentials()
            signed = AWSRequest("GET", request.url)
            S3SigV4Auth(keys, "s3", access.region).add_auth(signed)
            request.headers.update(signed.headers.items())
        return request

    def _check(self, path: str, reply: requests.Response) -> None:
        region = reply.headers.get("x-amz-bucket-region", "")
        if reply.status_code in (301, 307, 400) and region.replace("-", "").isalnum():
            is_news = region != self.credentials.region
            self.credentials.region = region
            if is_news or reply.status_code != 400:
                raise TryAgain(f"the bucket is in the region {region}")
        super()._check(path, reply)
