import shutil
from pathlib import Path

import pytest

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "saved_models" / "example" / "1"
FROZEN_MODELS = ["bpe", "char", "unigram", "wordpiece", "own-network", "rejecting", "encoder"]


@pytest.fixture(scope="session")
def frozen_directories(tmp_path_factory):
    """The version directory of each frozen model, by its name in FROZEN_MODELS."""
    directory = tmp_path_factory.mktemp("formats")
    for archive_path in Path(__file__).parent.glob("format_*.tar.xz"):
        shutil.unpack_archive(archive_path, directory, filter="data")
    return {path.name: path / "1" for path in directory.iterdir()} | {"bpe": EXAMPLE_DIRECTORY}


@pytest.fixture(params=FROZEN_MODELS)
def frozen_directory(request, frozen_directories):
    return frozen_directories[request.param]
