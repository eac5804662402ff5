"""Google Cloud Storage, through its XML API, which lists as S3 does. google-auth gives the tokens."""

import json
import os
from collections.abc import Mapping
from typing import Any

import requests

from cubetally.errors import UserError
from cubetally.io.bytestores.buckets import BucketStore, address, no_credentials
from cubetally.system.extras import import_extra

SCOPES = ["https://www.googleapis.com/auth/devstorage.read_only"]
USUAL = "run `gcloud auth application-default login`, or name a key file in GOOGLE_APPLICATION_CREDENTIALS"


class GcsStore(BucketStore):
    """`gs://bucket`."""

    remedy = "Check the Google credentials. For public data, set `storage: {anonymous: true}`."

    def _find_credentials(self) -> Any:
        if self.storage.anonymous:
            return None
        auth = import_extra("google.auth", "cloud", "Reading gs://")
        from google.oauth2 import credentials, service_account

        folder = os.getenv("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
        path = os.getenv("GOOGLE_APPLICATION_CREDENTIALS") or f"{folder}/application_default_credentials.json"
        try:
            if self.storage.instance_credentials:
                return auth.default(SCOPES)[0]
            with open(path, "rb") as file:
                info = json.load(file)
            # Only these two kinds, since the others may take their identity from a metadata service.
            if info["type"] == "service_account":
                return service_account.Credentials.from_service_account_info(info, scopes=SCOPES)
            if info["type"] == "authorized_user":
                return credentials.Credentials.from_authorized_user_info(info)
        except (FileNotFoundError, auth.exceptions.DefaultCredentialsError):
            pass
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{self.root}: {path} holds no Google credentials. To renew them, {USUAL}.") from None
        raise no_credentials(self.root, USUAL)

    def _prepare(self, path: str, query: Mapping[str, str], headers: dict[str, str]) -> requests.PreparedRequest:
        endpoint = self.storage.endpoint or os.getenv("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        base = f"{'' if '://' in endpoint else 'http://'}{endpoint.rstrip('/')}/{self.bucket}"
        if self.credentials:
            headers = {**headers, "Authorization": f"Bearer {self._token()}"}
        return requests.Request("GET", address(base, path, query), headers).prepare()

    def _token(self) -> str:
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        if not self.credentials.valid:
            try:
                self.credentials.refresh(Request())
            except GoogleAuthError as error:
                raise UserError(
                    f"{self.root}: Google gives no token for these credentials ({type(error).__name__}). Check the "
                    f"network, or {USUAL}."
                ) from None
        return self.credentials.token
