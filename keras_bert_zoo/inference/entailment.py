"""Asks an NLI model whether texts entail hypotheses."""

import tensorflow as tf

from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Runs, Windows, join


def room_in(model: TaskModel) -> int:
    """Returns the number of tokens that a text and a hypothesis may have together."""
    return model.settings.max_seq_length - model.tokenizer.vocabulary.template.special_count(
        pair=True
    )


def windows(model: TaskModel, texts: Runs, hypotheses: Runs) -> Windows:
    """Pairs texts and hypotheses. Only the text is truncated, unless the hypothesis is too long."""
    vocabulary, room = model.tokenizer.vocabulary, room_in(model)
    kept = hypotheses.at_most(room - 1)
    truncated = texts.counts + hypotheses.counts > room
    return join(
        vocabulary, truncated, texts.at_most(room - kept.counts, vocabulary.cuts_start), kept
    )


def logits(model: TaskModel, batch: Batch, slice_tokens: int | None = None) -> list[tf.Tensor]:
    """Returns the logits of entailment and of contradiction, each [rows]."""
    assert model.entailment

    def of_slice(part: Batch) -> list[tf.Tensor]:
        return [model.head(part, encoder=model.encoder, seed=None)]

    (all_logits,) = in_slices(of_slice, batch, slice_tokens) if slice_tokens else of_slice(batch)
    return [all_logits[:, place] for place in model.entailment.places]
