"""Files on web servers: what is fetched, servers' quirks, failures and secrets."""

import base64
import multiprocessing
import os
import time

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import cubetally
from cubetally.errors import BadFile, UserError
from cubetally.io.bytestores import transport
from cubetally.io.bytestores.prefetching import Prefetch, merged, prefetched
from cubetally.io.fingerprints import fingerprint
from cubetally.io.netcdf import hdf5_mirror
from cubetally.io.opening import open_source
from support.servers import Proxy
from support.workspace import one_table

MEAN = {"m": "mean(v)"}
DATA = np.random.default_rng(0).random((200, 40, 100), "f4")
CUBE = {"t": ("t", np.arange(200, dtype="i4")), "v": ("t y x", DATA)}
CHUNKED = {"v": {"zlib": True, "chunksizes": (1, 40, 100)}}


def mean(files, **keys):
    return cubetally.table(files, columns=MEAN, **keys).m.item()


def write_cube(workspace, kind):
    if kind in ("zarr2", "zarr3"):
        path = workspace.zarr("a.zarr", {"t": 2}, int(kind[-1]), **CUBE)
    elif kind in ("shards", "library"):
        path = workspace.zarr("a.zarr", None, 3, t=CUBE["t"])
        odd = {"compressors": [zarr.codecs.ZstdCodec(), zarr.codecs.GzipCodec()]} if kind == "library" else {}
        zarr.open_group(path).create_array(
            "v", data=DATA, chunks=(2, 40, 100), shards=(100, 40, 100), dimension_names=["t", "y", "x"], **odd
        )
    else:
        storage = {"chunked": CHUNKED, "checksummed": {"v": {**CHUNKED["v"], "fletcher32": True}}}.get(kind)
        return workspace.netcdf("a.nc", "NETCDF3_64BIT_OFFSET" if kind == "classic" else "NETCDF4", storage, **CUBE)
    zarr.consolidate_metadata(path)
    return path


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    "kind", ["chunked", "checksummed", "contiguous", "classic", "zarr2", "zarr3", "shards", "library"]
)
def test_a_selection_fetches_little(workspace, server, kind):
    url = f"{server.url}/data/{write_cube(workspace, kind).name}"
    assert mean(url, select={"t": [150]}) == pytest.approx(DATA[150].mean(dtype="f8"))
    assert server.sent < DATA.nbytes / 3 or kind in ("contiguous", "classic")  # those are read a million cells at once
    np.testing.assert_array_equal(cubetally.open_files(url).v[:, 3, 5:9], DATA[:, 3, 5:9])
    assert mean(url) == pytest.approx(DATA.mean(dtype="f8"))


def test_neighbouring_chunks_share_a_request(workspace, server):
    write_cube(workspace, "chunked")
    with open_source(f"{server.url}/data/a.nc") as source:
        np.testing.assert_array_equal(source.arrays["v"].read(), DATA)
    assert len(server.seen) < 20


def test_many_requests_are_in_flight(workspace, server):
    write_cube(workspace, "zarr2")
    with Proxy(server.server_port).running() as proxy:
        proxy.delay = 0.03
        assert mean(f"{proxy.url}/data/a.zarr") == pytest.approx(DATA.mean(dtype="f8"))
    assert 8 <= proxy.most_active <= transport.IN_FLIGHT + 2


def test_ranges_merge_only_across_small_gaps():
    far = 10**6
    assert list(merged([(far, 5), (10, 5), (0, 4)])) == [((0, 15), [(0, 4), (10, 5)]), ((far, 5), [(far, 5)])]


def test_what_is_fetched_ahead_is_bounded():
    held = set()

    def prefetch(item):
        held.add(item)
        assert len(held) <= 4
        return Prefetch(10, (lambda: held.remove(item),))

    for item, bytes_of_item in prefetched(range(50), prefetch, 30):
        assert len(held) == min(4, 50 - item)
        bytes_of_item.release()


def test_a_box_across_many_chunks_is_not_held_whole(workspace, server, monkeypatch):
    monkeypatch.setattr("cubetally.io.arrays.AHEAD_BYTES", DATA.nbytes // 10)
    write_cube(workspace, "chunked")
    box = np.s_[0:200, 0:1, 0:1]
    with open_source(f"{server.url}/data/a.nc") as source, source.arrays["v"].prefetch([box]) as held:
        assert 0 < held.nbytes <= DATA.nbytes // 10
        np.testing.assert_array_equal(source.arrays["v"].read(box), DATA[box])


def test_a_remote_file_is_converted(workspace, server, monkeypatch):
    monkeypatch.setattr("cubetally.io.zarr.conversion.CHUNK_CELLS", 50_000)  # so that it is read in several regions
    write_cube(workspace, "chunked")
    workspace.ask({"columns": MEAN}, files=f"{server.url}/data/a.nc", zarr={"chunks": {"t": 7}})
    np.testing.assert_array_equal(zarr.open_group(workspace.results / workspace.files().store[0])["v"][:], DATA)


def write_oddities(path):
    """Small variables of many kinds, which lie scattered between the chunks of a large one."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("t"), file.createDimension("x", 20_000)
        pair = file.createCompoundType(np.dtype([("a", "i4"), ("b", "f8")]), "pair")
        kinds = {"t": "f8", "name": str, "pairs": pair, "inner/deep": "i2"}
        small = [file.createVariable(name, kind, "t", chunksizes=[1]) for name, kind in kinds.items()]
        large = file.createVariable("v", "f8", ("t", "x"))
        for at in range(20):
            large[at] = np.arange(20_000) + at
            for variable, value in zip(
                small, [at, f"step {at}" * 900, np.array((at, -at), pair.dtype), at], strict=True
            ):
                variable[at] = value
            file.createVariable(f"extra{at}", "i4").setncatts({f"a{k}": "text" * 99 for k in range(12)})
            file[f"extra{at}"][...] = at
            file.sync()


@pytest.mark.parametrize("walk", ["as it is", "overlooks everything"])
def test_a_remote_netcdf4_file_equals_the_local_one(tmp_path, server, monkeypatch, walk):
    write_oddities(tmp_path / "a.nc")
    monkeypatch.setattr(hdf5_mirror, "READ_AHEAD", 1)
    if walk != "as it is":
        monkeypatch.setattr("cubetally.io.netcdf.netcdf4.visit_metadata", lambda *_: None)
    with open_source(tmp_path / "a.nc") as local, open_source(f"{server.url}/a.nc") as remote:
        assert remote.arrays.keys() == local.arrays.keys()
        for name in sorted(local.arrays, key=lambda name: name == "v"):
            assert (server.sent < (tmp_path / "a.nc").stat().st_size / 2) == (walk == "as it is")
            np.testing.assert_equal(remote.arrays[name].read(), local.arrays[name].read())
            assert remote.arrays[name].attrs == local.arrays[name].attrs


def test_a_remote_file_may_not_link_to_local_ones(workspace, server):
    local = workspace.netcdf("a.nc", v=("x", [1.0]))
    with h5py.File(workspace.folder / "b.h5", "w") as file:
        file["v"] = h5py.ExternalLink(str(local), "v")
    with pytest.raises(BadFile, match="lie in other files"):
        open_source(f"{server.url}/b.h5")


@pytest.mark.parametrize(("ranges", "omits"), [(False, ()), (True, ("ETag",)), (True, ("ETag", "Last-Modified"))])
def test_plain_servers_work_and_show_changes(workspace, server, ranges, omits):
    server.ranges, server.omits = ranges, omits
    for value in (1.0, 2.0):
        path = workspace.netcdf("a.nc", v=("x", np.full(100_000, value)))
        os.utime(path, (value, value))
        assert workspace.ask({"columns": MEAN}, files=f"{server.url}/data/a.nc", convert=False).m.item() == value


def test_a_time_of_this_second_is_not_trusted(workspace, server):
    server.omits = ("ETag",)
    time.sleep(1.02 - time.time() % 1)
    digests = set()
    for content in (b"a", b"b"):
        (workspace.folder / "a.nc").write_bytes(content)
        digests.add(fingerprint(f"{server.url}/a.nc").digest)
    assert len(digests) == 2


def test_patterns_need_an_index_page(workspace, server):
    for name, value in {"2001/a b_1.nc": 1.0, "2002/a#_2.nc": 5.0, "2002/other.nc": 100.0}.items():
        workspace.netcdf(name, v=("x", [value]))
    workspace.zarr("2002/a_3.zarr", v=("x", [9.0]))
    with pytest.raises(UserError, match=r"cannot list .* Name each file"):
        mean(f"{server.url}/data/*/a*")
    with pytest.raises(UserError, match="no consolidated metadata"):
        mean(f"{server.url}/data/2002/a_3.zarr", on_bad_file="skip")
    server.index = True
    found = cubetally.table(f"{server.url}/data/**/a*", columns=MEAN, labels="*_{n:int}.*", by="n")
    assert found.values.tolist() == [[1, 1], [2, 5], [3, 9]]
    assert mean(f"{server.url}/data") == 115 / 4


def test_a_changed_chunk_shows_without_a_listing(workspace, server):
    path = workspace.zarr("a.zarr", {"x": 1}, v=("x", [1.0, 3]))
    zarr.consolidate_metadata(path)
    assert workspace.ask({"columns": MEAN}, files=f"{server.url}/data/a.zarr").m.item() == 2
    zarr.open_group(path)["v"][1] = 7
    assert workspace.ask({"columns": MEAN}, files=f"{server.url}/data/a.zarr").m.item() == 4


def test_sheets_and_attachments(workspace, server):
    workspace.netcdf("a.nc", x=("x", [0, 1]), v=("x", [1.0, 2]))
    workspace.netcdf("w_one.nc", x=("x", [0, 1]), w=("x", [10.0, 100]))
    (workspace.folder / "data/sheet.csv").write_text(f"file,run\na.nc,one\n{server.url}/data/gone.nc,two\n")
    (workspace.folder / "data/k.csv").write_text("x,k\n0,1\n1,2\n")
    attach = {"w": {"file": server.url + "/data/w_{run}.nc"}, "k": {"file": f"{server.url}/data/k.csv", "match": "x"}}
    keys = {"sheet": f"{server.url}/data/sheet.csv", "attach": attach, "on_bad_file": "skip"}
    assert workspace.ask({"columns": {"s": "sum(v * w * k)"}}, **keys).s.item() == 410
    assert workspace.files().note.tolist() == ["", "the file does not exist"]


def test_an_object_that_changes_during_a_read_is_noticed(workspace, server):
    path = write_cube(workspace, "chunked")
    with open_source(f"{server.url}/data/a.nc") as source:
        os.utime(path, (1, 1))
        with pytest.raises(UserError, match="changed while it was read") as caught:
            source.arrays["v"].read()
    assert not isinstance(caught.value, BadFile)


@pytest.mark.parametrize("fault", [503, 429, "cut", "drop", "stall"])
def test_passing_faults_are_retried(workspace, server, monkeypatch, fault):
    monkeypatch.setattr(transport, "TIMEOUTS", (5, 0.2) if fault == "stall" else transport.TIMEOUTS)
    write_cube(workspace, "chunked")
    with Proxy(server.server_port).running() as proxy:
        proxy.fault = lambda number, _: fault if number % 4 == 1 else None
        assert mean(f"{proxy.url}/data/a.nc") == pytest.approx(DATA.mean(dtype="f8"))


@pytest.mark.parametrize(
    ("kind", "fault"), [("chunked", "cut"), ("chunked", 403), ("shards", 503), ("classic", "drop")]
)
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_failure_at_any_request_is_never_a_bad_file(workspace, server, monkeypatch, kind, fault):
    monkeypatch.setattr(transport, "ATTEMPTS", 1)
    name = write_cube(workspace, kind).name
    with Proxy(server.server_port).running() as proxy:

        def read():
            proxy.seen.clear()
            with open_source(f"{proxy.url}/data/{name}") as source:
                return source.arrays["t"].read(), source.arrays["v"].read()

        read()
        for first in range(len(proxy.seen)):
            proxy.fault = lambda number, _, first=first: fault if number > first else None
            with pytest.raises(UserError, match=r"cannot be fetched|403 Forbidden") as caught:
                read()
            assert not isinstance(caught.value, BadFile)


def test_a_login_page_is_never_skipped(workspace, server):
    workspace.netcdf("a.nc", v=("x", [1.0])), workspace.netcdf("b.nc", v=("x", [2.0]))
    page = (200, "<!DOCTYPE html><form>Log in</form>", {"Content-Type": "text/html"})
    server.gate = lambda request: page if "b.nc" in request.path else None
    with pytest.raises(UserError, match="gives a web page"):
        mean([f"{server.url}/data/a.nc", f"{server.url}/data/b.nc"], on_bad_file="skip")


def test_a_forked_child_reads_what_its_parent_opened(workspace, server):
    write_cube(workspace, "chunked")
    ds = cubetally.open_files(f"{server.url}/data/a.nc")
    with open_source(f"{server.url}/data/a.nc") as source:
        array, box = source.arrays["v"], np.s_[100:200, 0:40, 0:100]

        def check():
            np.testing.assert_array_equal(array.read(box), DATA[box])
            np.testing.assert_array_equal(ds.v[7].compute(scheduler="synchronous"), DATA[7])

        check()
        server.delay = 0.1
        with array.prefetch([box]):  # still on its way in the parent
            (child := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
        child.join(60)
        assert child.exitcode == 0


def require_secrets(request):
    login = "Basic " + base64.b64encode(b"me:hush/1").decode()
    is_right = request.headers["Authorization"] == login and "sig=hush2" in request.path
    return None if is_right else (401, "")


def test_secrets_reach_no_file_and_no_message(workspace, server, capsys):
    from cubetally.cli.main import main

    workspace.netcdf("a.nc", v=("x", [1.0, 2]))
    server.gate = require_secrets
    url = server.url.replace("//", "//me:hush%2F1@") + "/data/a.nc?sig=hush2&own=hush3"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workspace.folder)
        cubetally.run(one_table({"by": ["file"], "columns": MEAN}, files=url), "tables", cores=1)
        assert main(["verify"]) == 0
    assert workspace.table().m.item() == 1.5
    assert not [path for path in workspace.folder.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    assert "hush" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "typed",
    ["//me:hush@HOST/a.nc", "//HOST/a.nc?sig=hush", "//HOST/*.nc?hush", "//me:hu/hush@HOST/a.nc", "s3://id:hush/x@b/a"],
)
def test_errors_do_not_quote_secrets(server, typed):
    server.gate = lambda _: (403, "")
    url = typed.replace("HOST", server.url.removeprefix("http://"))
    with pytest.raises(UserError) as caught:
        mean(url if url[0] == "s" else f"http:{url}", storage={"anonymous": True, "endpoint": server.url})
    assert "hush" not in str(caught.value)


def test_a_query_tells_files_apart_but_a_new_signature_does_not(workspace, server):
    workspace.netcdf("1.nc", v=("x", [1.0])), workspace.netcdf("2.nc", v=("x", [5.0]))
    server.gate = lambda request: (
        (302, "", {"Location": f"/data/{request.path[-1]}.nc"}) if "?" in request.path else None
    )
    names = [
        cubetally.table([f"{server.url}/get?sig={sig}&id={n}" for n in (1, 2)], columns=MEAN, by="file")
        for sig in ("old", "new")
    ]
    assert sorted(names[0].m) == [1, 5]
    assert names[0].equals(names[1])


def test_a_later_process_takes_the_secret_from_its_variable(workspace, server, monkeypatch):
    workspace.netcdf("a.nc", v=("x", [1.0, 2]))
    server.gate = lambda request: None if "sig=hush" in request.path else (403, "")
    monkeypatch.setenv("SIGNATURE", "sig=hush")
    workspace.ask({"columns": MEAN}, files=f"{server.url}/data/a.nc?$SIGNATURE", convert=False)
    for name in [name for name in os.environ if name.startswith("CUBETALLY_ACCESS")]:
        del os.environ[name]
    xr.testing.assert_equal(cubetally.open_dataset(workspace.results, "d").v.variable, xr.Variable("x", [1.0, 2]))
