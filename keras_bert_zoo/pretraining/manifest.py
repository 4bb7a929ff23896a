"""records.json, which `prepare` writes last, and the names of the files beside it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.versions import FORMAT_VERSION, stored
from keras_bert_zoo.specs.vocabulary import Vocabulary

NAME = "records.json"
RECORDS = ".tfrecord"
SIZES = ".sizes"  # beside each record file: its records' sizes, as little-endian uint32
HELD_OUT = "held_out"  # a folder, so that a glob of the training files does not match it


def vocabulary_digest(vocabulary: Vocabulary) -> str:
    template = vocabulary.own_template or ()
    deciding = (vocabulary.tokens, vocabulary.merges, vocabulary.lowercase, *template)
    return hashlib.sha256(json.dumps(deciding).encode()).hexdigest()


def describe(
    preparation: Preparation,
    vocabulary: Vocabulary,
    counts: Mapping[str, Mapping[str, int]],
    digests: Mapping[str, str],
) -> dict[str, Any]:
    """`counts` are by split, and `digests` by record file."""
    return {
        "format_version": FORMAT_VERSION,
        "settings": stored(preparation),
        "vocabulary": vocabulary_digest(vocabulary),
        **{split: _measured(split_counts, preparation) for split, split_counts in counts.items()},
        "files": dict(digests),
    }


def _measured(counts: Mapping[str, int], preparation: Preparation) -> dict[str, float]:
    chosen = max(counts["chosen"], 1)
    shares = {
        "chosen_share": counts["chosen"] / counts["measured_tokens"],
        "masked_share": counts["masked"] / chosen,
        "random_share": (counts["chosen"] - counts["masked"] - counts["kept"]) / chosen,
        "kept_share": counts["kept"] / chosen,
    }
    if preparation.has_pairs:
        shares["random_pair_share"] = counts["random_pairs"] / counts["records"]
    totals = {name: counts[name] for name in ("documents", "sentences", "records", "tokens")}
    return totals | {name: round(share, 4) for name, share in shares.items()}
