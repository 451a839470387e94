"""Attribute a prediction to the letters and n-grams of a name.

*Evidence* is a contribution to the log odds of the top label against the runner-up, so it is
positive for the top label. An n-gram's evidence is exact, because the n-gram branch is linear. A
token's is the drop in the network's logits when the token is masked (occlusion; Zeiler and Fergus,
2014). The result contains substrings of the input name only, and none of the training data.
"""

import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.models.branch import Attribution, Span
from kerasnames.models.logits import to_log_probabilities
from kerasnames.models.rejection import apply_reject_labels
from kerasnames.text.folding import is_mark

_MAX_NGRAMS_PER_LABEL = 5
_WORD_BOUNDARY = "_"  # as displayed in an n-gram
_MIN_EVIDENCE_SCALE = 0.5  # log odds; keeps uniformly weak evidence from being displayed as strong
# The vowels and final consonants of a decomposed Hangul syllable.
_FIRST_TRAILING_JAMO, _LAST_TRAILING_JAMO = "\u1160", "\u11ff"


def explain(model: Model, name: str) -> dict[str, Any]:
    """Return the entry of `kerasnames explain --json` for `name`.

    An invalid name, such as one without letters, has only the keys "name" and "status".
    """
    normalised_name, status = model.normaliser.check(name)
    if not normalised_name:
        return {"name": name, "status": status}
    offset = model.scaling.offset
    attributions = _compute_attributions(model, normalised_name)
    branch_logits = {key: attribution.logits for key, attribution in attributions.items()}
    ranking, probabilities = _rank_labels(model, sum(branch_logits.values()) + offset)
    top_index, runner_up_index = ranking[:2]

    def compute_log_odds(logits: np.ndarray) -> np.ndarray:
        log_probabilities = to_log_probabilities(logits)
        return log_probabilities[..., top_index] - log_probabilities[..., runner_up_index]

    def describe_branch(logits: np.ndarray) -> dict[str, Any]:
        """Return what one branch would predict without the others, and its evidence."""
        (branch_top_index, *_), branch_probabilities = _rank_labels(model, logits + offset)
        return {
            "prediction": model.labels[branch_top_index],
            "probability": float(branch_probabilities[branch_top_index]),
            "evidence": float(compute_log_odds(logits)),
        }

    ranked_ngrams = []
    if ngram_attribution := attributions.get("ngrams"):
        ngram_evidence = compute_log_odds(ngram_attribution.contributions).tolist()
        ranked_ngrams = _rank_ngrams(normalised_name, ngram_attribution.spans, ngram_evidence)
    highest_ngrams = ranked_ngrams[:_MAX_NGRAMS_PER_LABEL]
    lowest_ngrams = ranked_ngrams[::-1][:_MAX_NGRAMS_PER_LABEL]

    all_spans = [span for attribution in attributions.values() for span in attribution.spans]
    all_contributions = [attribution.contributions for attribution in attributions.values()]
    span_evidence = compute_log_odds(np.concatenate(all_contributions)).tolist()
    is_rejected = top_index >= len(model.classes)
    return {
        "name": name,
        "status": model.labels[top_index] if is_rejected else status,
        "prediction": model.labels[top_index],
        "probability": float(probabilities[top_index]),
        "runner_up": model.labels[runner_up_index],
        "runner_up_probability": float(probabilities[runner_up_index]),
        "letters": _compute_letter_evidence(normalised_name, all_spans, span_evidence),
        "for_prediction": [entry for entry in highest_ngrams if entry["evidence"] > 0],
        "for_runner_up": [entry for entry in lowest_ngrams if entry["evidence"] < 0],
        "paths": {key: describe_branch(logits) for key, logits in branch_logits.items()},
        "prior_evidence": float(compute_log_odds(offset)),
    }


def _compute_attributions(model: Model, normalised_name: str) -> dict[str, Attribution]:
    """Return each branch's attribution, by branch name, multiplied by its calibrated scale."""
    attributions = {}
    for branch, scale in zip(model.branches, model.scaling.scales, strict=True):
        logits, spans, contributions = branch.compute_attribution(normalised_name)
        attributions[branch.name] = Attribution(scale * logits, spans, scale * contributions)
    return attributions


def _rank_labels(model: Model, logits: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the label indices, most probable first, and a probability for each label.

    A name with a prediction has the probabilities of `predict_proba`, and 0 for each reject label.
    A rejected name has the softmax over all labels.
    """
    label_probabilities, reject_count = (
        np.exp(to_log_probabilities(logits)),
        len(model.reject_labels),
    )
    rejection = apply_reject_labels(label_probabilities[None], reject_count)
    probabilities = label_probabilities
    if not rejection.is_rejected[0]:
        probabilities = np.pad(rejection.class_probabilities[0], (0, reject_count))
    is_reject_label = np.arange(len(model.labels)) >= len(model.classes)
    is_ranked_last = is_reject_label & ~rejection.is_rejected[0]
    return np.lexsort((-label_probabilities, is_ranked_last)).tolist(), probabilities


def _rank_ngrams(
    normalised_name: str, spans: list[Span], span_evidence: list[float]
) -> list[dict[str, Any]]:
    """Return the n-grams of `normalised_name` with their evidence, in descending order.

    An n-gram's weights are a correction to those of its prefixes. So the evidence of all `spans`
    with one start is summed, and reported for the longest of them.
    """
    padded_name = f" {normalised_name} ".replace(" ", _WORD_BOUNDARY)  # shifts each index by 1
    longest_stop_by_start = dict(sorted(spans))
    evidence_by_ngram = Counter[str]()
    for (start, stop), evidence in zip(spans, span_evidence, strict=True):
        longest_ngram = padded_name[start + 1 : longest_stop_by_start[start] + 1]
        is_boundary_only = padded_name[start + 1 : stop + 1] == _WORD_BOUNDARY
        if not is_boundary_only and not is_mark(longest_ngram[0]):
            evidence_by_ngram[unicodedata.normalize("NFC", longest_ngram)] += evidence  # type: ignore[assignment]
    return [
        {"ngram": ngram, "evidence": evidence}
        for ngram, evidence in evidence_by_ngram.most_common()
    ]


def _compute_letter_evidence(
    normalised_name: str, spans: list[Span], span_evidence: list[float]
) -> list[dict[str, Any]]:
    """Divide each span's evidence equally among its characters other than spaces.

    A combining mark or trailing Hangul jamo is merged with the character before it.
    """
    character_evidence = np.zeros(len(normalised_name))
    for (start, stop), evidence in zip(spans, span_evidence, strict=True):
        span_indices = range(max(start, 0), min(stop, len(normalised_name)))
        if letter_indices := [index for index in span_indices if normalised_name[index] != " "]:
            character_evidence[letter_indices] += evidence / len(letter_indices)
    letters: list[tuple[str, float]] = []
    for character, evidence in zip(normalised_name, character_evidence.tolist(), strict=True):
        is_trailing_jamo = _FIRST_TRAILING_JAMO <= character <= _LAST_TRAILING_JAMO
        is_combining = is_mark(character) or is_trailing_jamo
        base_letter, base_evidence = letters.pop() if letters and is_combining else ("", 0.0)
        composed_letter = unicodedata.normalize("NFC", base_letter + character)
        letters.append((composed_letter, base_evidence + evidence))
    return [{"letter": letter, "evidence": evidence} for letter, evidence in letters]


def get_letter_strengths(explanation: dict[str, Any]) -> list[tuple[str, float]]:
    """Return each letter with its evidence scaled to [-1, 1], for colouring.

    -1 is the strongest evidence for the runner-up, and 1 the strongest for the prediction.
    """
    entries = explanation["letters"]
    scale = max(_MIN_EVIDENCE_SCALE, *(abs(entry["evidence"]) for entry in entries))
    return [(entry["letter"], entry["evidence"] / scale) for entry in entries]
