"""Choose a model's output directory, and publish the model as its next version."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kerasnames.api.options import PathLike
from kerasnames.bundle.model import Model
from kerasnames.bundle.versions import DEFAULT_REPOSITORY, check_same_labels, create_model_directory
from kerasnames.formatting import describe_untested_labels
from kerasnames.inference.predictor import Predictor
from kerasnames.serving.export import export
from kerasnames.training.listener import Listener


@dataclass(frozen=True)
class Result:
    version: Path  # the directory of the published version
    model: Model = field(repr=False)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.model)

    @property
    def scores(self) -> dict[str, Any] | None:
        """The scores on held-out names. If this is None, `model.metadata.unscored` says why."""
        return self.model.metadata.scores


def create_output_directory(
    source_name: str, labels: Sequence[str], out: PathLike | None, new_labels: bool
) -> Path:
    """Create `out`, by default saved_models/SOURCE_NAME, so that errors appear before training."""
    output_directory = DEFAULT_REPOSITORY / source_name if out is None else Path(out)
    if not new_labels:
        check_same_labels(output_directory, labels)
    create_model_directory(output_directory)
    return output_directory


def publish_model(
    model: Model, output_directory: Path, repository: PathLike | None, listener: Listener
) -> Result:
    if caveat := model.metadata.unscored or describe_untested_labels(model.metadata.scores or {}):
        listener.note(caveat)
    listener.progress("Exporting and verifying")
    return Result(export(model, output_directory, Path(repository) if repository else None), model)
