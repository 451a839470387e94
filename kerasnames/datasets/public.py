"""The public datasets: their URLs, checksums, credits and file readers.

Files are read from the directory KERASNAMES_DATA if it is set, or else downloaded once to a cache.
"""

import hashlib
import os
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kerasnames.datasets.labelled import LabelledNames, from_groups
from kerasnames.datasets.labelled_tables import read_lines, read_table
from kerasnames.errors import InputError
from kerasnames.files import get_cache_directory
from kerasnames.tables.reader import open_table

TIMEOUT_SECONDS = 30
GITHUB_RAW_URL = "https://raw.githubusercontent.com"

# Checksums are SHA-256, except that "git:" marks a git blob id.
SURNAME_HASHES = {
    "Arabic.txt": "6f424a8dbe51cbbbabab7a57d38b617210125e4e3991f3c657cb79b8f104bafc",
    "Chinese.txt": "49263ef55a8cb1740e841d65cad8214b2f9b5b869bc534c811746422496fa91e",
    "Czech.txt": "145bbbd6d0816578f03388e92c264d39ef1c60df920b081d371fa5c5cc055a8e",
    "Dutch.txt": "924f32b635170eae561f84538632138fc07d4c8bbd70ba3fb980de1ecc4d2af3",
    "English.txt": "9cca037066d3d5989e24bc01801416162de506b5e28e15b7c092a47905d29bf2",
    "French.txt": "81e65b36c60ed5b89a17422f6edcadbb89546f38ad69e960e64e7ba682012a95",
    "German.txt": "7449cd590b97a733e18d613a4155decd77ec35dc5f8aadd7a82204dce4f051db",
    "Greek.txt": "3555b5186de7f401e6d991b088e9e644ca3099116477818c25ab5793801389e6",
    "Irish.txt": "cf8c7013256252a88d2503127b87282a11f21b2ff6db1bded68834c19a1ec058",
    "Italian.txt": "f88414c27d0606a11a678b4859277828c2565d6cc4d9ee932deef6e94f3b35e4",
    "Japanese.txt": "e0e717e114fec3e7eade4d9dabe0067c475f43147e36a22b47902ee76ad9e67f",
    "Korean.txt": "cd54221ccb362a6cba4c78828838cf3268a0e59744767a37cf6ec4b74036b136",
    "Polish.txt": "45bab898af2f60ed3a728bbf6980e28821011a7caa53227553b5785903a40826",
    "Portuguese.txt": "50a8735f41f4f73757c8ce5b16cb0275cd86b2b214bcbc8c9805f508cb131c53",
    "Russian.txt": "43b3e64ce351f77f1ac9e0cdf7566012d127f4371875fd25208845b5c9d6f7c3",
    "Scottish.txt": "78d0252711d87d948ea86fe34826c51d2d794a8e52d15b5d6f7b6244d45d62dd",
    "Spanish.txt": "1bcb462ed3316756a85781d68232bddae04498fdddd5d9219c53fd1fbdeba7a7",
    "Vietnamese.txt": "f3f9e4164ab47601178a6e45b216464a64122f49d05541f24bf18a757253281d",
}
NAME2LANG_HASH = "55d0441b8b8d05ed9dd7a0d98e16889570a7bb4a03e1fff2bbd1280b850bf763"
FIRST_NAMES_HASH = "0eec7e958b34982662b8f05824ae64642dea097b08057ade65c252191c5fe7ca"
NANA_HASHES = {
    "train.src": "git:93f245a6d2518adc7d43bcdaaccf41805997e11f",
    "train.tgt": "d7ab9490ddc80300841dcc9951380535717cb6e91814035fd2405b9751aaa4d4",
    "dev.src": "7b7a343ba33d163ffd35d6f9a7501537fb57e11ba9a5e7943b648b8ba4a31434",
    "dev.tgt": "e2735c6529a77a4781e791f8b9ae7a2bed25e27911dbc26c8bb65c94ed1ee83d",
    "test.src": "4747d760d3819f37ca28b848d749a645753330474fed9eea91825a8bbd9121f6",
    "test.tgt": "9efe0aa146b9cba0ebcc8320f99f4779e8f470100bb7e05deed029a551fbad2c",
}

# The yearly files share one checksum, of their totals as sorted `name,sex,count` lines.
SSA_TOTALS_HASH = "29407fcf3b262277d14daa84eb58b6f20e1bfcd370b3c7a758e6cd84e8a55f33"
_SSA_SEX_LABELS = {"F": "female", "M": "male"}


def download_files(base_url: str, checksums: Mapping[str, str | None], directory: Path) -> None:
    """Download each file in `checksums` that is missing from `directory` or corrupt there.

    Raises InputError if a download fails or does not match its checksum.
    """
    file_names: Iterable[str] = checksums
    if sys.stderr.isatty() and not all((directory / name).exists() for name in file_names):
        from rich.console import Console
        from rich.progress import track

        description = f"Fetching {directory.name}"
        console = Console(stderr=True)
        file_names = track(list(file_names), description, console=console, transient=True)
    for file_name in file_names:
        url = f"{base_url}/{file_name}"
        try:
            _download_file(url, directory / file_name, checksums[file_name])
        except OSError as error:
            raise InputError(
                f"Could not download {url} to {directory} ({error}). Check the connection and the "
                "cache directory (KERASNAMES_CACHE), or set KERASNAMES_DATA to a directory that "
                "contains the dataset."
            ) from error
        except ValueError as error:
            raise InputError(
                f"{url} does not match its checksum, so the download was deleted. Retry, or set "
                "KERASNAMES_DATA to a directory that contains the dataset."
            ) from error


def _download_file(url: str, path: Path, checksum: str | None) -> None:
    """Call `pooch.retrieve`, but also accept a git blob id as `checksum`.

    Raises ValueError, as pooch does, if the downloaded file does not match `checksum`.
    """
    import pooch

    pooch.get_logger().setLevel("WARNING")  # otherwise it prints several lines for each file
    downloader = pooch.HTTPDownloader(chunk_size=2**16, timeout=TIMEOUT_SECONDS)
    if not (checksum and checksum.startswith("git:")):
        pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    elif not path.exists() or _compute_git_checksum(path) != checksum:
        path.unlink(missing_ok=True)
        pooch.retrieve(url, None, path.name, path.parent, downloader=downloader)
        if _compute_git_checksum(path) != checksum:
            path.unlink()
            raise ValueError(f"{path.name} does not match the checksum {checksum}")


def _compute_git_checksum(path: Path) -> str:
    """Return "git:" followed by the output of `git hash-object` for `path`."""
    content = path.read_bytes()
    return "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass(frozen=True)
class PublicDataset:
    description: str
    credit: str
    base_url: str  # the parent URL of the files, pinned to a commit
    checksums: dict[str, str | None]  # by file name; None if `read_files` verifies the content
    local_paths: tuple[str, ...]  # relative to KERASNAMES_DATA; each may have a .gz suffix there
    read_files: Callable[[list[Path]], LabelledNames]  # leaves `source` and `credit` empty


def _read_name_lists(paths: list[Path]) -> LabelledNames:
    """Read one name per line from each of `paths`, labelled with the file's stem."""
    names_by_label = {
        path.name.split(".")[0]: list(filter(str.strip, read_lines(path))) for path in paths
    }
    return from_groups(names_by_label, source="")


def _read_single_table(paths: list[Path]) -> LabelledNames:
    with open_table(paths[0], labelled=True) as table:
        return read_table(table, source="")


def _read_nana(paths: list[Path]) -> LabelledNames:
    """Read a file of names and a file of labels, which correspond line by line."""
    names_path, labels_path = paths
    names, labels = read_lines(names_path), read_lines(labels_path)
    if len(names) != len(labels) or not all(labels):
        raise InputError(
            f"{labels_path} must have one label for each line of {names_path}. "
            "Download both files again."
        )
    return LabelledNames(names, labels, np.ones(len(names)), source="")


def _read_first_names(paths: list[Path]) -> LabelledNames:
    """Read the downloaded zip archive, or the two extracted lists in KERASNAMES_DATA."""
    if len(paths) > 1:
        return _read_name_lists(paths)
    names_by_label = {}
    with zipfile.ZipFile(paths[0]) as archive:
        for sex in ("female", "male"):
            lines = archive.read(f"names/{sex}.txt").decode().splitlines()
            names_by_label[sex] = list(filter(str.strip, lines))
    return from_groups(names_by_label, source="")


def _read_ssa_births(paths: list[Path]) -> LabelledNames:
    """Sum the births per name and sex, from the yearly files or from one file of totals."""
    totals: Counter[tuple[str, str]] = Counter()
    try:
        for line in (line for path in paths for line in read_lines(path)):
            if line and line != "name,sex,count":
                name, sex, count = line.split(",")
                totals[name, _SSA_SEX_LABELS[sex]] += int(count)
    except (ValueError, KeyError):
        totals.clear()  # reported as corrupt below
    lines = sorted(f"{name},{sex[0].upper()},{count}" for (name, sex), count in totals.items())
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    has_yearly_files = len(paths) > 1
    if not totals or (has_yearly_files and digest != SSA_TOTALS_HASH):
        raise InputError(
            f"The files in {paths[0].parent} are corrupt or do not match their checksum. "
            "Delete that directory and download them again."
        )
    pairs = sorted(totals)
    names, labels = [name for name, _ in pairs], [sex for _, sex in pairs]
    weights = np.array([totals[pair] for pair in pairs], dtype=np.float64)
    return LabelledNames(names, labels, weights, source="")


def _make_nana_dataset(split_name: str, row_count: int) -> PublicDataset:
    file_names = (f"{split_name}.src", f"{split_name}.tgt")
    return PublicDataset(
        f"{row_count:,} full names from English Wikipedia in 173 nationalities",
        "NaNa, by Kyubyong Park, 2020 (Apache-2.0).",
        f"{GITHUB_RAW_URL}/jimmy927/name2nat/0a531c93fa59782ae8063616a3b6bf56b91bc4a9/nana",
        {name: NANA_HASHES[name] for name in file_names},
        tuple(f"nana/{name}" for name in file_names),
        _read_nana,
    )


PUBLIC_DATASETS = {
    "surnames18": PublicDataset(
        "20,074 surnames in 18 languages, from the PyTorch tutorial",
        "Practical PyTorch, by Sean Robertson (MIT).",
        f"{GITHUB_RAW_URL}/spro/practical-pytorch/ff2b4c46224c8f887910da343211a2e468eef9ac/data/names",
        dict(SURNAME_HASHES),
        tuple(f"surnames/{name}" for name in SURNAME_HASHES),
        _read_name_lists,
    ),
    "name2lang": PublicDataset(
        "The same surnames as one file of 20,050 rows",
        "Sean Robertson's surnames, from vat0599/Coding-the-way-through-Neural-Nets (MIT).",
        f"{GITHUB_RAW_URL}/vat0599/Coding-the-way-through-Neural-Nets/"
        "0aeb6f5d85079aaf1e58b8d837792df25a0ed397",
        {"name2lang.txt": NAME2LANG_HASH},
        ("name2lang.txt",),
        _read_single_table,
    ),
    "nana-train": _make_nana_dataset("train", 890_248),
    "nana-dev": _make_nana_dataset("dev", 111_286),
    "nana-test": _make_nana_dataset("test", 111_368),
    "first-names": PublicDataset(
        "5,001 female and 2,943 male given names",
        "Names Corpus 1.3, by Mark Kantrowitz with additions by Bill Ross (free use with credit).",
        f"{GITHUB_RAW_URL}/nltk/nltk_data/5db857e6f7df11eabb5e5665836db9ec8df07e28/packages/corpora",
        {"names.zip": FIRST_NAMES_HASH},
        ("first_names/female.txt", "first_names/male.txt"),
        _read_first_names,
    ),
    "ssa": PublicDataset(
        "100,364 US given names by recorded sex, weighted by births in 1880-2020",
        "US Social Security Administration (no licence stated).",
        f"{GITHUB_RAW_URL}/hackerb9/ssa-baby-names/0b1a1316457d55447d1a1f7bfe57ee15e53cc2f0/raw-data",
        {f"yob{year}.txt": None for year in range(1880, 2021)},
        ("ssa/totals_1880_2020.csv",),
        _read_ssa_births,
    ),
}


def _get_local_directory() -> Path | None:
    directory = os.environ.get("KERASNAMES_DATA")
    return Path(directory).expanduser() if directory else None


def get_file_paths(name: str) -> list[Path]:
    """Return the paths of the files of dataset `name`, whether or not they exist."""
    if (directory := _get_local_directory()) is None:
        return [
            get_cache_directory() / name / file_name
            for file_name in PUBLIC_DATASETS[name].checksums
        ]
    paths = [directory / relative_path for relative_path in PUBLIC_DATASETS[name].local_paths]
    return [gzip_path if (gzip_path := Path(f"{path}.gz")).exists() else path for path in paths]


def fetch_files(name: str) -> list[Path]:
    """Return the paths of the files of dataset `name`, downloading any that are not cached."""
    if _get_local_directory() is None:
        download_files(
            PUBLIC_DATASETS[name].base_url,
            PUBLIC_DATASETS[name].checksums,
            get_cache_directory() / name,
        )
    elif missing_paths := [path for path in get_file_paths(name) if not path.is_file()]:
        raise InputError(
            f"The dataset {name} requires {missing_paths[0]}, which does not exist. Set "
            "KERASNAMES_DATA to the directory of the public datasets, or unset it to download them."
        )
    return get_file_paths(name)


def read_public_dataset(name: str) -> LabelledNames:
    """Return the rows of dataset `name`, downloading its files if necessary."""
    dataset = PUBLIC_DATASETS[name]
    return replace(dataset.read_files(fetch_files(name)), source=name, credit=dataset.credit)
