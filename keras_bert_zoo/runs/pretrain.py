"""`bert-zoo pretrain`: from records or text to a run folder."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from keras_bert_zoo.checkpoints import sources, vocabularies
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.pretraining import record_sets
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.runs import card
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.evaluate import Evaluation
from keras_bert_zoo.runs.folder import RunFolder, model_identity
from keras_bert_zoo.runs.options import PretrainOptions
from keras_bert_zoo.runs.prepare import prepare
from keras_bert_zoo.settings import FORMAT_VERSION, Vocabulary
from keras_bert_zoo.storage import Folder
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.backbone import Tokenizer
from keras_bert_zoo.tasks.pretrainer import Pretrainer


class Material(NamedTuple):
    phases: list[RecordSet]  # one, or one more with longer records
    held_out: RecordSet | None
    objective: str


def pretrain(options: PretrainOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    devices = Devices(options.running)
    checkpoint = None
    if options.model.sources:
        checkpoint = loading.read_checkpoint(options.model.source, options.model.revision)
    vocabulary = _vocabulary(options, checkpoint)
    with _gathered(options, vocabulary, checkpoint) as material:
        for found in filter(None, (*material.phases, material.held_out)):
            found.check_vocabulary(vocabulary)
        folder = Folder.at(options.output_dir)
        run = devices.run_folder(folder, _identity(options, material), options.leave)
        if run.is_finished:
            log.info("%s: this run has finished already.", run)
            return run.metrics
        run.check_free()

        def make() -> Pretrainer:
            overrides = {**options.model.overrides, "objective": material.objective}
            if checkpoint:
                return Pretrainer.from_checkpoint(checkpoint, **overrides)
            tokenizer = Tokenizer(vocabulary)
            return Pretrainer.from_architecture(str(options.architecture), tokenizer, **overrides)

        model = devices.model(make, options.recipe, options.seed)
        for found in filter(None, (*material.phases, material.held_out)):
            model.accept(found)
        _describe(model, material, options)
        if options.dry_run:
            return {}
        with run.claimed():
            _train(model, material, options, devices, run)
    log.info("The model is in %s.", run)
    return run.metrics


def _vocabulary(options: PretrainOptions, checkpoint: Checkpoint | None) -> Vocabulary:
    if checkpoint:
        vocabulary = checkpoint.vocabulary
    elif options.tokenizer:
        vocabulary = sources.read_vocabulary(options.tokenizer)
    else:
        is_prepared = options.input_file and record_sets.are_records(options.input_file)
        folders = RecordSet(str(options.input_file)).folders if is_prepared else []
        require(folders, "--architecture goes with --tokenizer. `bert-zoo vocab` makes one.")
        vocabulary = vocabularies.read(folders[0].fetch("tokenizer.json").parent)
    return vocabularies.with_case(vocabulary, options.model.overrides.get("do_lower_case"))


@contextlib.contextmanager
def _gathered(
    options: PretrainOptions, vocabulary: Vocabulary, checkpoint: Checkpoint | None
) -> Iterator[Material]:
    """Text is prepared in a temporary folder, into the same bytes each time."""
    with contextlib.ExitStack() as folders:

        def opened(patterns: str | None, dataset: str | None = None, **changes: Any) -> RecordSet:
            if patterns and record_sets.are_records(patterns):
                require(not dataset, "--dataset is text, and cannot be mixed with records.")
                return RecordSet(patterns)
            corpus = Corpus(
                patterns, dataset, options.data_dir, options.text_column, options.encoding
            )
            folder = folders.enter_context(tempfile.TemporaryDirectory(prefix="bert-zoo-"))
            how = dataclasses.replace(options.preparation, **changes)
            prepare(corpus, vocabulary, how, Folder.at(folder), start_up=options.start_up)
            found = RecordSet(folder)
            found.name = corpus.name
            return found

        whole: dict[str, Any] = {"held_out_share": 0.0} if options.eval_file else {}
        phases = [opened(options.input_file, options.dataset, **whole)]
        if options.phase2_share:
            source = (
                (options.phase2_input_file,)
                if options.phase2_input_file
                else (options.input_file, options.dataset)
            )
            phases.append(opened(*source, max_seq_length=options.phase2_max_seq_length, **whole))
            if phases[1].digests == phases[0].digests:
                log.warning("Both phases read the same records. Give --phase2_input_file.")
        held_out = opened(options.eval_file, held_out_share=0.0) if options.eval_file else None
        own = "mlm_nsp" if all(found.layout.has_pairs for found in phases) else "mlm"
        objective = options.objective or ("ltr" if checkpoint and checkpoint.config.causal else own)
        yield Material(phases, held_out or phases[0].held_out(), objective)


def _identity(options: PretrainOptions, material: Material) -> list[Any]:
    model = options.model
    start = (
        [model_identity(model.source), model.revision] if model.sources else options.architecture
    )
    data = [
        found and (found.digests, found.rule) for found in (*material.phases, material.held_out)
    ]
    steps = (options.num_train_steps, options.num_train_epochs, options.phase2_share)
    sizes = (options.train_batch_size, options.phase2_train_batch_size)
    recipe = dataclasses.asdict(options.recipe)
    return [start, model.overrides, data, material.objective, steps, sizes, recipe, options.seed]


def _total_steps(options: PretrainOptions, records: RecordSet) -> int:
    per_step = options.train_batch_size * options.running.execution.gradient_accumulation_steps
    per_pass = -(-records.count // per_step)
    return options.num_train_steps or max(int((options.num_train_epochs or 1) * per_pass), 1)


def _describe(model: Pretrainer, material: Material, options: PretrainOptions) -> None:
    for found in material.phases:
        masks = "static" if found.layout.slots else "dynamic"
        described = (found.name, f"{found.count:,}", found.layout.width, masks)
        log.info("%s: %s records of up to %d tokens, with %s masks.", *described)
    steps, size = _total_steps(options, material.phases[0]), model.count_params()
    log.info("%s steps of %s on %s parameters.", f"{steps:,}", material.objective, f"{size:,}")
    if material.held_out is None:
        log.warning("Nothing is held out, so the scores are of training records. Give --eval_file.")
    if (options.recipe.num_warmup_steps or 0) >= steps:
        log.warning("The run ends before its warm-up does. Lower --num_warmup_steps.")


def _train(
    model: Pretrainer,
    material: Material,
    options: PretrainOptions,
    devices: Devices,
    run: RunFolder,
) -> None:
    first, *second = material.phases
    total = _total_steps(options, first)
    between_scores = min(options.eval_steps or options.running.save_checkpoints_steps, total)
    feed = model.feed_of(first, options.train_batch_size, True, options.seed, between_scores)
    for found in second:
        batch_size = options.phase2_train_batch_size or options.train_batch_size
        later = model.feed_of(found, batch_size, True, options.seed + 1)
        feed = feed.then(total - round(options.phase2_share * total), later)
    scored = (material.held_out or first).in_order(
        model.tokenizer.vocabulary, options.eval_batch_size
    )

    def validate(steps: int | None = options.max_eval_steps) -> dict[str, Any]:
        return model.inference.evaluate(scored, steps=steps)[0]

    record = devices.train(model, run, feed, total, options.seed, validate)
    scores = validate(None) if material.held_out else validate()
    with run.results() as scratch:
        model.save_pretrained(scratch)
        evaluation = Evaluation({"format_version": FORMAT_VERSION} | scores, [], {})
        evaluation.write(scratch)
        atomic.write_text(scratch / "run.flags", options.flagfile)
        data = [(found.name, f"{found.count:,} records for training") for found in material.phases]
        if material.held_out:
            name = options.eval_file or "held-out documents"
            data.append((name, f"{material.held_out.count:,} records for the scores"))
        base = options.model.source if options.model.sources else None
        card.write(
            scratch, card.Story(model, str(run), base, data, options.flagfile), record, scores
        )
