import base64
import io
import subprocess
import tarfile
import zipfile

import pytest

from ortmatrix.records.errors import FaultError, UnavailableError
from ortmatrix.runtimes.install import npm, package_index, pypi
from ortmatrix.runtimes.resolve import resolve
from serving import serving

PAGE, FEED = "/simple/onnxruntime/", "/feed/onnxruntime/"


def wheel_name(version, name="onnxruntime"):
    return f"{name}-{version}-py3-none-any.whl"


def as_html(releases, name="onnxruntime"):
    links = {wheel_name(version, name): yanked for version, yanked in releases.items()}
    return "\n".join(
        f'<a href="/{file}" data-requires-python="&gt;=3"{" data-yanked" * yanked}>{file}</a><br>'
        for file, yanked in links.items()
    )


def as_json(releases):
    return {
        "files": [{"filename": wheel_name(v), "yanked": "broken" * y or False} for v, y in releases.items()]
    }


def wheel(name, version):
    data, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.py", f"print({version!r})")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    pages = {}
    monkeypatch.setattr(package_index, "RETRY_SECONDS", 0)
    with serving(pages) as (address, asked):
        settings = {
            "ORTMATRIX_CACHE": tmp_path / "cache",
            "UV_CACHE_DIR": tmp_path / "uv",
            "UV_DEFAULT_INDEX": f"{address}/simple",
            pypi.NIGHTLY_VARIABLE: f"{address}/feed",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        yield pages, address, asked


@pytest.mark.parametrize("form", [as_html, as_json])
def test_only_its_full_name_reaches_a_yanked_release(registry, form):
    registry[0][PAGE] = form({"1.30.0": False, "1.30.1": True})
    assert pypi.releases("onnxruntime") == ["1.30.0"]
    versions = [resolve(f"onnxruntime@{wanted}:cpu").version for wanted in ("latest", "1.30", "1.30.1")]
    assert versions == ["1.30.0", "1.30.0", "1.30.1"]


def test_a_temporary_failure_is_retried_and_a_refusal_is_not(registry):
    pages, _, asked = registry
    pages[PAGE] = [503, 429, as_html({"1.30.0": False})]
    assert pypi.releases("onnxruntime") == ["1.30.0"]
    with pytest.raises(FaultError, match="HTTP 404"):
        pypi.releases("onnxruntime-gpu")
    assert len(asked) == 4


def test_a_named_index_is_read_with_its_credentials(registry, monkeypatch):
    pages, address, asked = registry
    pages[PAGE] = as_html({"1.30.0": False})
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"our-mirror={address}/simple/")
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_USERNAME", "ann")
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_PASSWORD", "p@ss/word")
    assert pypi.releases("onnxruntime") == ["1.30.0"]
    assert base64.b64decode(asked[0].authorization.split()[1]) == b"ann:p@ss/word"


@pytest.mark.parametrize(
    "spelling",
    ["corp=http://ann:hunter2@{}/x", "ann:hunter2@{}/x", "ftp://ann:hunter2@{}", "http://ann:hunter2@{}:x/"],
)
def test_no_message_holds_the_password(registry, monkeypatch, spelling):
    monkeypatch.setenv("UV_DEFAULT_INDEX", spelling.format(registry[1].removeprefix("http://")))
    with pytest.raises(FaultError, match="Could not list") as raised:
        pypi.releases("onnxruntime")
    assert "hunter2" not in str(raised.value)


def test_dev_is_installed_from_the_nightly_feed_and_its_dependencies_are_not(registry):
    pages, night = registry[0], "1.31.0.dev20260102001"
    pages[PAGE] = as_html({"1.25.0.dev20250101001": False, "1.30.0": False})
    pages[FEED] = as_html({"1.31.0.dev20260101001": False, night: False})
    pages["/simple/numpy/"] = as_html({"2.0": False}, "numpy")
    for name, version in (("onnxruntime", night), ("numpy", "2.0")):
        pages[f"/{wheel_name(version, name)}"] = wheel(name, version)
    assert resolve("onnxruntime@dev:cpu").version == night
    python = pypi.python_in(pypi.install("onnxruntime", night))
    assert subprocess.check_output([python, "-Ic", "import onnxruntime"], text=True).strip() == night
    assert "/feed/numpy/" not in {asked.path for asked in registry[2]}


@pytest.mark.parametrize(
    ("feed", "words"),
    [(as_html({"1.25.0.dev1": False}), "older than its release 1.30.0"), (404, pypi.NIGHTLY_VARIABLE)],
)
def test_dev_is_never_silently_older_than_latest(registry, feed, words):
    registry[0].update({PAGE: as_html({"1.25.0.dev1": False, "1.30.0": False}), FEED: feed})
    with pytest.raises(FaultError, match=words):
        resolve("onnxruntime@dev:cpu")


def test_a_release_without_a_wheel_for_the_emulated_processor_says_so(registry):
    registry[0][PAGE] = "<a>onnxruntime-1.30.0-cp311-cp311-manylinux_2_28_x86_64.whl</a>"
    with pytest.raises(UnavailableError, match="no build for Linux on aarch64"):
        pypi.install_for("aarch64", 11, "onnxruntime", "1.30.0", None, "entry")


def test_the_projects_npmrc_serves_the_download_as_it_does_the_listing(registry, tmp_path, monkeypatch):
    pages, address, _ = registry
    data, manifest = io.BytesIO(), b'{"name": "@own/thing", "version": "1.0.0"}'
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(manifest)
        archive.addfile(member, io.BytesIO(manifest))
    release = {"name": "@own/thing", "version": "1.0.0", "dist": {"tarball": f"{address}/thing.tgz"}}
    pages["/@own%2fthing"] = {"name": "@own/thing", "versions": {"1.0.0": release}, "dist-tags": {}}
    pages["/thing.tgz"] = data.getvalue()
    project, entry = tmp_path / "project", tmp_path / "entry"
    (project / "below").mkdir(parents=True)
    entry.mkdir()
    (project / "package.json").write_text("{}")
    (project / ".npmrc").write_text(
        f"@own:registry={address}/\ncache={tmp_path}/npm\nupdate-notifier=false\n"
    )
    monkeypatch.setenv("npm_config_registry", f"{address}/elsewhere/")
    monkeypatch.chdir(project / "below")
    npm.unpack("@own/thing", "1.0.0", entry, lambda _: True)
    assert {file.name: file.read_bytes() for file in entry.iterdir()} == {"package.json": manifest}
