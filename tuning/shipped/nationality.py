"""Rebuild the pretrained model `nationality`: default settings, on NaNa's training split.

python tuning/shipped/nationality.py
"""

from typing import Any

from recipe_steps import save_pretrained

import kerasnames

CARD: dict[str, Any] = {
    "summary": "The benchmark and transfer model: NaNa's 173 nationalities, learned from its "
    "training split alone so that scores compare with published work. To learn a name's "
    "language, use `origin`.",
    "label_meaning": (
        "A label is the nationality that English Wikipedia gives to people with names like this "
        "one. The labels are NaNa's, spelled as it spells them."
    ),
    "test_set_description": (
        "Scored on full names held out of NaNa's training split. Its development split calibrated "
        "the model, and its test split was not used. A held-out name may share its given name or "
        "its surname with a training name."
    ),
    "limitations": [
        "NaNa has no Spanish, Polish, Swedish, Swiss, Scottish or Croatian label, and almost no "
        "Turkish, Finnish, Serbian or Danish names.",
        "Over a quarter of the names are American, so predictions for unseen names are biased "
        "towards that label.",
        "The model learned from full names in Latin letters, in Wikipedia's order. It is "
        "weaker on a surname or given name alone.",
        "People with a Wikipedia page are no sample of any population.",
    ],
}
_MAX_NGRAMS = 225_000  # below the default, to limit the size of the package


def main() -> None:
    predictor = kerasnames.train(
        "nana-train", validation="nana-dev", pretrained=False, max_ngrams=_MAX_NGRAMS
    )
    save_pretrained("nationality", predictor.model, CARD)


if __name__ == "__main__":
    main()
