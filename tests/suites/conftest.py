import pytest

from ortmatrix._cases.folders import read_case_folder
from ortmatrix._suites.conformance import conformance_folder
from ortmatrix._suites.corpus import corpus_folder


def built_afresh(suite_folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTMATRIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        folders = [path for path in suite_folder().iterdir() if path.is_dir()]
    return {folder.name: read_case_folder(folder, folder.name) for folder in folders}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return built_afresh(corpus_folder, tmp_path_factory)


@pytest.fixture(scope="module")
def conformance(tmp_path_factory):
    return built_afresh(conformance_folder, tmp_path_factory)
