import gc
import itertools
import os
from dataclasses import replace

import numpy as np
import pytest
from faker.providers.person import de_DE, ja_JP, pl_PL, vi_VN
from hypothesis import settings as hypothesis_settings

from kerasnames.bundle.model import CalibrationSummary, Metadata, Model
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.encoder.branch import EncoderBranch
from kerasnames.models.encoder.encoder import Encoder
from kerasnames.models.logits import LogitScaling, count_outputs
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.ngrams.hashing import NgramVocabulary
from kerasnames.models.rnn import weights as rnn_weights
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.settings import Settings
from kerasnames.startup import raise_gc_threshold
from kerasnames.tables.chunks import as_values
from kerasnames.tables.reader import open_table
from kerasnames.text.folding import fold_case
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training.data import TrainingData

hypothesis_settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("quick")
raise_gc_threshold()
# Each xdist worker has one core, so additional threads would only add contention.
for variable in ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ.setdefault(variable, "1")
# Test networks are tiny, so compilation dominates their runtime. Subprocesses inherit the flags.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)

# xdist assigns whole files in collection order. Starting with the slowest keeps both workers busy.
SLOWEST_FILES = (
    "tests/tuning/test_tune.py",
    "tests/training/custom/test_training.py",
    "tests/jobs/test_ray.py",
    "tests/test_docs.py",
    "tests/tuning/test_crash_recovery.py",
    "tests/training/engine/test_backends.py",
    "tests/cli/test_main.py",
    "tests/comparison/test_compare.py",
    "tests/test_wheel.py",
    "tests/training/test_leakage.py",
    "tests/tuning/test_frozen_job.py",
    "tests/training/test_trainer.py",
    "tests/training/engine/test_model_batch.py",
    "tests/training/engine/test_gradients.py",
)


def pytest_collection_modifyitems(items):
    ranks = {path: rank for rank, path in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # Exclude imported modules from garbage collection, as worker processes do.


def pytest_addoption(parser):
    parser.addoption("--require-services", action="store_true", help="fail a skipped service test")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    is_required = item.config.getoption("--require-services") and item.get_closest_marker("service")
    if report.skipped and is_required:
        report.outcome, report.longrepr = "failed", f"This test must run. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def surnames():
    """Real surnames by language, including diacritics, Han characters, hyphens and spaces."""
    return {
        "German": [*list(de_DE.Provider.last_names)[:150], "von der Heide", "Müller-Lang"],
        "Japanese": [*ja_JP.Provider.last_romanized_names, *ja_JP.Provider.last_names],
        "Polish": list(pl_PL.Provider.male_last_names)[:150],
        "Vietnamese": [*vi_VN.Provider.last_names, *vi_VN.Provider.first_names_male],
    }


def make_random_encoder_branch(rng, output_count):
    """Return a branch whose encoder has the tensors of the shipped one, but is tiny."""
    shapes = {"word_kernel": (4, 5), "name_kernel": (15, 6), "head_kernel": (6, 5)}
    shapes |= {"word_bias": 5, "name_bias": 6, "head_bias": 5}
    tensors = {name: rng.normal(0, 0.5, shape).astype("f2") for name, shape in shapes.items()}
    tensors |= {
        "hashing": np.int32([12, 7]),
        "buckets": np.arange(0, 4096, 2, dtype=np.int32),
        "rows": (rng.integers(-127, 128, (2049, 4)) * (np.arange(2049) > 0)[:, None]).astype("i1"),
        "row_scales": rng.uniform(0, 0.004, 2049).astype("f4"),
        "head_sizes": np.int32([3, 2]),
    }
    kernel, bias = (rng.normal(0, 0.3, shape) for shape in ((11, output_count), output_count))
    return EncoderBranch(Encoder(tensors), kernel.astype("f4"), bias.astype("f4"))


@pytest.fixture(scope="session")
def make_random_model(surnames):
    """Return a factory for untrained models with a fitted text pipeline and random weights."""

    def make_model(
        labels=("German", "Japanese", "Polish"), reject_labels=(), damping=None, **overrides
    ):
        settings = Settings.from_dict(
            {"units": 8, "embedding_size": 6, "vocab_size": 300, **overrides}
        )
        class_count = len(labels) + len(reject_labels)
        folded_names = [fold_case(name) for names in surnames.values() for name in names]
        pipeline = TextPipeline.fit(
            folded_names, settings.tokenizer, settings.vocab_size, settings.ascii
        )
        rng, output_count = np.random.default_rng(0), count_outputs(class_count)
        shapes = rnn_weights.get_weight_shapes(
            settings, len(pipeline.tokenizer.vocabulary), class_count
        )
        weights = {
            name: rng.normal(0, settings.units**-0.5, (settings.members, *shape)).astype("f4")
            for name, shape in shapes.items()
        }
        offset = rng.normal(0, 0.1, output_count).astype("f4")
        branches = [RnnBranch(pipeline.tokenizer, pipeline.max_length, settings, weights)]
        if settings.ngrams:
            vocabulary = NgramVocabulary(
                12, np.arange(0, 4096, 2, dtype=np.int32), settings.ngram_length
            )
            table = rng.normal(size=(2049, 4)) * (np.arange(2049) > 0)[:, None]
            kernel = rng.normal(0, 0.1, (8 if settings.ngram_last_word else 4, output_count))
            ngram_branch = NgramBranch.from_table(vocabulary, table, kernel).quantise()
            branches.append(replace(ngram_branch, damping=damping or 0.0))
        if settings.pretrained:
            branches.insert(1, make_random_encoder_branch(rng, output_count))
        scaling = LogitScaling(np.float32([3.0, 0.7, 0.9][: len(branches)]), offset)
        all_labels = (*labels, *reject_labels)
        return Model(
            settings,
            all_labels,
            pipeline.normaliser,
            tuple(branches),
            scaling,
            reject_labels=reject_labels,
        )

    return make_model


@pytest.fixture(scope="session")
def tiny_model(make_random_model):
    return make_random_model()


@pytest.fixture(scope="session")
def labelled_rows(surnames):
    pairs = [(name, label) for label, names in surnames.items() for name in names]
    return LabelledNames(*map(list, zip(*pairs, strict=True)), np.ones(len(pairs)), "tiny")


@pytest.fixture(scope="session")
def names_file(labelled_rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("données") / "tiny names.csv"
    lines = map(",".join, zip(labelled_rows.names, labelled_rows.labels, strict=True))
    path.write_text("\n".join(["name,label", *lines]), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def large_names_file(surnames, tmp_path_factory):
    """A CSV above the cross-validation size threshold, so a subprocess compiles fewer shapes."""
    lines = ["name,label"]
    for label, names in surnames.items():
        pairs = map(" ".join, itertools.combinations(names[:56], 2))
        lines += [f"{name},{label}" for name in (*names, *pairs)]
    path = tmp_path_factory.mktemp("données") / "many names.csv"
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def tiny_settings():
    """Settings for a minimal network. Tests with equal settings reuse compiled XLA programs."""
    return {"units": 8, "embedding_size": 8, "batch_size": 32, "epochs": 3, "members": 1}


@pytest.fixture
def make_stub_predictor(make_random_model):
    """Return a factory for predictors with fixed probabilities; other names get `no_letters`."""

    class StubPredictor(Predictor):
        def __init__(self, labels, probabilities_by_name):
            super().__init__(make_random_model(labels))
            self.probabilities_by_name = probabilities_by_name

        def predict_with_status(self, names):
            zeros = [0] * len(self.classes_)
            rows = [self.probabilities_by_name.get(name, zeros) for name in names]
            statuses = [
                "ok" if name in self.probabilities_by_name else "no_letters" for name in names
            ]
            return np.array(rows, dtype=np.float32), np.array(statuses)

    return StubPredictor


@pytest.fixture(scope="session")
def names(surnames):
    """2,000 distinct names, enough for several inference blocks and threads."""
    return list(map(" ".join, itertools.product(surnames["German"][:50], surnames["Polish"][:40])))


@pytest.fixture(scope="session")
def predictor(tiny_model, names):
    """A predictor whose calibration summary uses labels sampled from its own probabilities."""
    probabilities = Predictor(tiny_model).predict_proba(names)
    draws = np.random.default_rng(0).random((len(names), 1))
    targets = (probabilities.cumsum(1)[:, :-1] < draws).sum(1)
    target_probabilities = probabilities[np.arange(len(names)), targets]
    quantiles = np.quantile(target_probabilities, np.linspace(0, 1, 1001)).tolist()
    calibration = CalibrationSummary(len(names), probabilities.mean(0).tolist(), quantiles, 0.001)
    return Predictor(replace(tiny_model, metadata=Metadata(calibration=calibration)))


@pytest.fixture(scope="session")
def sample_calibrated_predictions():
    """Return a sampler of targets from `prior`, with exact posteriors under a uniform prior."""

    def sample_predictions(prior, size, seed=0):
        rng = np.random.default_rng(seed)
        targets = rng.choice(len(prior), size, p=prior)
        logits = 1.5 * (1.5 * np.eye(len(prior))[targets] + rng.normal(size=(size, len(prior))))
        return (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).astype("f4"), targets

    return sample_predictions


@pytest.fixture(scope="session")
def training_data(labelled_rows):
    return TrainingData.from_rows(labelled_rows)


@pytest.fixture(autouse=True)
def isolate_data_directories(monkeypatch, tmp_path):
    """Set the dataset and cache directories to empty paths, so that no test starts a download."""
    monkeypatch.setenv("KERASNAMES_DATA", str(tmp_path / "public"))
    monkeypatch.setenv("KERASNAMES_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="names.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture(scope="session")
def read_names():
    def read_names(path, **options):
        with open_table(path, **options) as table:
            return [name for chunk in table for name in table.get_names(chunk)]

    return read_names


@pytest.fixture(scope="session")
def read_rows():
    def read_rows(path, **options):
        """Return the header followed by the data rows."""
        with open_table(path, **options) as table:
            rows = [zip(*map(as_values, chunk.cells), strict=True) for chunk in table]
            return [table.columns, *(list(row) for part in rows for row in part)]

    return read_rows


@pytest.fixture
def single_validation_split(monkeypatch):
    """Disable five-fold cross-validation, because each fold adds seconds of start-up time."""
    monkeypatch.setattr("kerasnames.training.validation_models._MIN_CALIBRATION_NAMES", 0)
    monkeypatch.setattr("kerasnames.training.validation_models._SMALL_TEST_SIZE", 0)
    monkeypatch.setattr("kerasnames.training.validation_models._SMALL_INCOMPLETE_TEST_SIZE", 0)


@pytest.fixture(scope="module")
def fixed_batch_shape():
    """Pad all batches to one shape, because each new shape takes seconds to compile."""
    from kerasnames.training.engine import batches, model_batch

    def plan_padded_layout(lengths, size, steps, plan=batches.plan_layout):
        return plan(lengths, size, max(steps, 20))._replace(row_count=size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "plan_layout", plan_padded_layout)
        patch.setattr(model_batch, "_VOCABULARY_SIZE_MULTIPLE", 512)
        yield


@pytest.fixture
def in_process_training(monkeypatch):
    """Train in the pytest process to reuse compiled functions, and skip the SavedModel export."""
    monkeypatch.setattr("kerasnames.jobs.pool.cpu_count", lambda: 1)
    monkeypatch.setattr("kerasnames.jobs.pool.is_gpu_expected", lambda: False)
    monkeypatch.setattr(
        "kerasnames.jobs.pool.SubprocessWorker",
        lambda shared_data, *_: InProcessWorker(shared_data),
    )
    monkeypatch.setattr("kerasnames.serving.export.find_tensorflow_directory", lambda: None)
