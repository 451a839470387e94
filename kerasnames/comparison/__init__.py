"""`compare`: cross-validate tokenizers, classical baselines and the default model on equal folds.

1. `plan` lists the candidates. Every tokenizer gets the same small *ranking network*.
2. `job` trains each candidate on each fold, with the `tasks` that run in the workers.
3. The best tokenizers are trained again in the *full model*: the one that `train` would build.
4. `scoring` pools the folds, and `recommendation` selects a tokenizer.
"""

from kerasnames.models.settings import ARCHITECTURE_SETTINGS

# The settings that `compare` accepts. They are defined here so that `--help` imports little.
TASK_SETTINGS = ("ascii", "balance", "pretrained")  # these also apply to the full models
COMPARE_SETTINGS = (
    "embedding_size",
    *ARCHITECTURE_SETTINGS,
    "batch_size",
    "epochs",
    *TASK_SETTINGS,
)
