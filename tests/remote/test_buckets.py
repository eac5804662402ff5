"""S3 against moto's server, and Google's and Azure's stores against mocks, all on the loopback address."""

import base64
import json
import os
from types import SimpleNamespace

import numpy as np
import pytest

import cubetally
from cubetally.errors import UserError
from support.servers import Proxy, Server
from support.workspace import days_since, one_table

MEAN = {"m": "mean(v)"}
KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "hush-hush"}


def mean(files, **storage):
    return cubetally.table(files, columns=MEAN, storage=storage).m.item()


@pytest.fixture
def archive(workspace):
    for number in range(5):
        workspace.netcdf(f"in/{number % 2}/a +é{number}.nc", v=("x", [float(number)]))
    workspace.zarr("in/b.zarr", {"x": 1}, v=("x", [6.0, 12]))
    (workspace.folder / "data/in/README.txt").write_text("no data")
    return 4  # the mean of all


@pytest.fixture
def s3(workspace, archive):
    """A proxy before moto, whose bucket `data` holds the archive."""
    import boto3
    from moto.server import ThreadedMotoServer

    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    with Proxy(port := moto.get_host_and_port()[1]).running() as proxy:
        os.environ.update(
            KEYS, AWS_ENDPOINT_URL=proxy.url, AWS_EC2_METADATA_DISABLED="true", MOTO_S3_DEFAULT_MAX_KEYS="2"
        )
        proxy.client = boto3.Session().client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}")
        proxy.client.create_bucket(Bucket="data")
        for path in filter(os.path.isfile, (workspace.folder / "data").rglob("*")):
            proxy.client.put_object(Bucket="data", Key=str(path).partition("/data/")[2], Body=path.read_bytes())
        yield proxy
    moto.stop()


def test_s3_with_faults_and_a_rerun_that_only_lists(workspace, archive, s3):
    s3.fault = lambda number, _: {3: 503, 6: "cut"}.get(number % 9)
    assert workspace.ask({"columns": MEAN}, files="s3://data/in/*").m.item() == archive
    s3.seen.clear()
    s3.fault = lambda *_: None
    assert not workspace.tally(one_table({"columns": MEAN}, files=["s3://data/in/*"])).schedule.jobs
    assert [path for path in s3.seen if "list-type" not in path and ".nc" in path] == []
    changed = workspace.netcdf("new.nc", v=("x", [7.0]))
    s3.client.put_object(Bucket="data", Key="in/0/a +é0.nc", Body=changed.read_bytes())
    assert workspace.ask({"columns": MEAN}, files="s3://data/in/*").m.item() == archive + 1
    with pytest.raises(UserError, match="s3://none does not exist"):
        mean("s3://none/*.nc")
    with pytest.raises(UserError, match=r"no file matches .* The folder 's3://data/in' holds: 0, 1, README"):
        mean("s3://data/in/2/*.nc")


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_paged_listings_and_patterns(archive, server, scheme):
    server.page_size = 2
    storage = {"anonymous": True, "endpoint": server.url}
    assert mean(f"{scheme}://data/in", **storage) == mean(f"{scheme}://data", **storage) == archive
    assert mean(f"{scheme}://data/**/a*[13].nc", **storage) == 2
    assert mean(f"{scheme}://data/in/?/a +é4.nc", **storage) == 4
    assert mean(f"{scheme}://data/in/b.zarr/", **storage) == 9
    assert not any("Authorization" in headers for _, _, headers in server.seen)


def test_a_refused_credential_is_never_skipped(workspace, archive, server):
    os.environ.update(KEYS)
    server.gate = lambda request: (403, "<Code>AccessDenied</Code>hush-hush") if "3.nc" in request.path else None
    config = one_table({"columns": MEAN}, files="s3://data/in", on_bad_file="skip", storage={"endpoint": server.url})
    said = workspace.refusal(config)
    assert "403 Forbidden (AccessDenied). Check the AWS credentials" in said and "hush" not in said


def test_a_profile_gives_keys_and_endpoint_and_the_bucket_its_region(archive, server, tmp_path):
    (folder := tmp_path / "home/.aws").mkdir(parents=True)
    (folder / "config").write_text(f"[profile mine]\nendpoint_url = {server.url}\n")
    (folder / "credentials").write_text("[mine]\naws_access_key_id = filed\naws_secret_access_key = hush\n")
    os.environ["AWS_PROFILE"] = "mine"
    moved = (301, "", {"x-amz-bucket-region": "af-south-1"})
    server.gate = lambda request: None if "/af-south-1/s3/" in request.headers["Authorization"] else moved
    assert mean("s3://data/in") == archive
    assert "Credential=filed/" in server.seen[-1][2]["Authorization"]


@pytest.fixture
def metadata(tmp_path):
    """A mock of the three clouds' metadata services, at which all their clients are pointed."""
    answer = {"AccessKeyId": "machine", "SecretAccessKey": "hush", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    answer |= {"access_token": "machine", "expires_in": 3600, "expires_on": 2**33, "token_type": "Bearer"}
    with Server(tmp_path).running() as mock:
        mock.gate = lambda request: (
            (200, "role") if request.path.endswith(("api/token", "credentials/")) else (200, json.dumps(answer))
        )
        host = mock.url.removeprefix("http://")
        os.environ.update(AWS_EC2_METADATA_SERVICE_ENDPOINT=mock.url, GCE_METADATA_HOST=host, GCE_METADATA_IP=host)
        os.environ.update(IDENTITY_ENDPOINT=mock.url, IDENTITY_HEADER="dummy", PATH="")
        yield mock


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_no_metadata_service_is_asked_unless_allowed(archive, server, metadata, scheme):
    os.environ.update(AWS_CONTAINER_CREDENTIALS_FULL_URI=metadata.url, AWS_DEFAULTS_MODE="auto")
    with pytest.raises(UserError, match=r"found no credentials.*anonymous: true.*instance_credentials: true"):
        mean(f"{scheme}://data/in", endpoint=server.url)
    assert not metadata.seen and not server.seen


def test_a_role_cannot_lead_to_the_metadata_service(archive, server, metadata, tmp_path):
    (tmp_path / "config").write_text(
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/r\ncredential_source = Ec2InstanceMetadata\n"
    )
    os.environ.update(AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_ENDPOINT_URL=server.url)
    with pytest.raises(UserError, match="instance_credentials"):
        mean("s3://data/in")
    assert not metadata.seen


@pytest.mark.parametrize("scheme", ["s3", "az"])
def test_instance_credentials(archive, server, metadata, scheme):
    assert mean(f"{scheme}://data/in", endpoint=server.url, instance_credentials=True) == archive
    assert all("machine" in headers["Authorization"] for _, _, headers in server.seen)


def test_a_google_key_file_gives_a_token(archive, server, metadata, tmp_path):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    encoding = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    key = rsa.generate_private_key(65537, 1024).private_bytes(*encoding).decode()
    info = {"type": "service_account", "client_email": "a@example.org", "private_key": key}
    (tmp_path / "key.json").write_text(json.dumps(info | {"token_uri": f"{server.url}/token"}))
    os.environ.update(GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "key.json"), STORAGE_EMULATOR_HOST=server.url)

    def gate(request):
        if request.path == "/token":
            return 200, json.dumps({"access_token": "granted", "expires_in": 3600})
        return None if request.headers["Authorization"] == "Bearer granted" else (401, "")

    server.gate = gate
    assert mean("gs://data/in") == archive
    assert not metadata.seen


def test_azure_requests_are_signed_as_its_own_library_signs(archive, server):
    pytest.importorskip("azure.storage.blob", reason="not a test dependency, for it slows every start of Snakemake")
    from azure.core.rest import HttpRequest
    from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy

    key = base64.b64encode(b"hush").decode()
    os.environ["AZURE_STORAGE_CONNECTION_STRING"] = f"AccountName=dummy;AccountKey={key};BlobEndpoint={server.url};"
    assert mean("az://data/in") == archive
    for _, path, headers in server.seen:
        request = HttpRequest("GET", server.url + path, headers={**headers, "byte_range": headers.get("Range", "")})
        piped = SimpleNamespace(http_request=request, context=SimpleNamespace(transport=None))
        SharedKeyCredentialPolicy("dummy", key).on_request(piped)
        assert request.headers["Authorization"] == headers["Authorization"]


def test_an_azure_signature_goes_with_each_request(archive, server):
    os.environ["AZURE_STORAGE_SAS_TOKEN"] = "?sv=1&sig=hush"
    server.gate = lambda request: None if request.path.endswith("sv=1&sig=hush") else (403, "")
    assert mean("az://data/in", endpoint=server.url) == archive


def test_datasets_that_share_a_bucket_share_their_storage(workspace, server):
    one = {"files": "s3://data/in", "storage": {"anonymous": True, "endpoint": server.url}}
    other = {"files": "s3://data/in", "storage": {"anonymous": True, "endpoint": f"{server.url}/other"}}
    assert "'a' also reads s3://data" in workspace.refusal({"datasets": {"a": one, "b": other}})


def test_init_verify_and_samples(workspace, server, capfd, monkeypatch):
    from cubetally.cli.main import main

    data = np.arange(24.0).reshape(6, 4)
    for at in (0, 3):
        time = ("time", np.arange(at, at + 3.0), days_since())
        path = workspace.netcdf(f"a_{at}.nc", time=time, v=("time x", data[at : at + 3]))
    monkeypatch.chdir(workspace.folder)
    assert main(["init", "s3://data/*.nc", "--anonymous", "--endpoint", server.url]) == 0
    workspace.tally(config := capfd.readouterr().out)
    assert "files: s3://data/*.nc" in config.replace('"', "").replace("[", "")
    workspace.ask(
        {"columns": MEAN}, files="s3://data", convert=False, storage={"anonymous": True, "endpoint": server.url}
    )
    samples = cubetally.Samples(workspace.results, "d")
    np.testing.assert_array_equal([samples[at]["v"] for at in range(6)], data)
    assert main(["verify"]) == 0
    os.utime(path, (1, 1))
    assert main(["verify"]) == 1
    assert "s3://data/a_3.nc: stale" in capfd.readouterr().out


def test_one_combined_store_of_a_bucket(workspace, s3):
    import zarr

    options = {"convert": False, "zarr": {"combine": True}, "overlap": "keep"}
    workspace.ask({"columns": MEAN}, files="s3://data/in/**/*.nc", **options)
    assert zarr.open_array(workspace.results / "zarr/d.zarr/v")[:].ravel().tolist() == [0, 2, 4, 1, 3]
