"""`bert-zoo pretrain`: from records or text to a run folder."""

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.batch_size_warmup import BatchSizeWarmup
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import adaptation, added_tokens, catalog, sources, vocabularies
from keras_bert_zoo.formats.sources import model_identity
from keras_bert_zoo.pretraining import record_sets
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.pretraining.record_writing import write_records
from keras_bert_zoo.runs import earlier_runs, model_card
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.evaluation import Evaluation
from keras_bert_zoo.runs.folder import RunFolder, run_fingerprint
from keras_bert_zoo.runs.resumable import train_in
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.specs.commands import PretrainOptions
from keras_bert_zoo.specs.training import Masking
from keras_bert_zoo.specs.versions import FIRST_SETTINGS, stored
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.pretrainer import Pretrainer
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.training.train import Plan, scalars

_PHASE_2_SHARE = _GROWTH_SHARE = 0.1


class _Records(NamedTuple):
    phases: list[RecordSet]  # one, or one more with longer records
    held_out: RecordSet | None

    def every(self) -> list[RecordSet]:
        return [*self.phases, *filter(None, [self.held_out])]


def pretrain(options: PretrainOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    if options.phase2_share is None:
        share = _PHASE_2_SHARE if options.phase2_input_file else 0.0
        options = dataclasses.replace(options, phase2_share=share)
    return _Pretraining(options).run()


class _Pretraining:
    def __init__(self, options: PretrainOptions) -> None:
        self.options, self.devices, model = options, Devices(options.running), options.model
        first, share = options.first_train_batch_size, options.batch_growth_share
        if share is None:
            share = _GROWTH_SHARE if first else 0.0
        self.growth = BatchSizeWarmup(
            first or options.train_batch_size, options.train_batch_size, share
        )
        require(
            share + (options.phase2_share or 0) <= 1,
            "--batch_growth_share and --phase2_share add up to over 1, so the batch still grows "
            "in phase 2. Lower one of them.",
        )
        is_new = not model.sources
        self.start = None if is_new else loading.read_checkpoint(model.source, model.revision)
        if self.start:
            family = self.start.config.family
            family_flag = model.overrides.get("family", family)
            require(
                family_flag == family,
                f"--family is {family_flag}, but {model.source} is of the family {family}.",
            )
            self.start = adaptation.with_tokenizer_changes(self.start, model.overrides)
            self.vocabulary = self.start.vocabulary
        else:
            changes = map(model.overrides.get, ("do_lower_case", "add_tokens"))
            self.vocabulary = added_tokens.changed(self._given_vocabulary(), *changes)
        self.options = self.devices.with_dtype(options, self._hidden_size())

    def _hidden_size(self) -> int:
        if self.start:
            return self.start.config.hidden_size
        name, family = str(self.options.architecture), self.options.model.overrides.get("family")
        return catalog.architecture(name, self.vocabulary, family).hidden_size

    def _given_vocabulary(self) -> Vocabulary:
        if self.options.tokenizer:
            return sources.read_vocabulary(self.options.tokenizer)
        patterns = self.options.corpus.input_file
        is_prepared = patterns and record_sets.are_records(patterns)
        folders = RecordSet(str(patterns)).folders if is_prepared else []
        require(folders, "--architecture goes with --tokenizer. `bert-zoo vocab` makes one.")
        return vocabularies.read(folders[0].fetch("tokenizer.json").parent)

    def run(self) -> dict[str, Any]:
        with self._gathered() as corpus_records:
            for records in corpus_records.every():
                records.check_vocabulary(self.vocabulary)
            objective = self.options.objective or self._usual_objective(corpus_records)
            identity = self._identity(corpus_records, objective, earlier_runs.masking_as_text)
            if not earlier_runs.is_held(self.options, run_fingerprint(self.options, identity)):
                identity = self._identity(corpus_records, objective, stored)
            run = RunFolder.of(self.options, identity, self.devices.is_chief)
            if run.is_finished:
                log.info("%s: this run has finished already.", run)
                return run.metrics
            run.check_free()
            recipe, seed = self.options.recipe, self.options.seed
            model = self.devices.model(lambda: self._new_model(objective), recipe, seed)
            for records in corpus_records.every():
                model.accept(records)
            self._describe(model, corpus_records)
            if self.options.dry_run:
                return {}
            with run.claimed():
                self._train(model, corpus_records, run)
        log.info("The model is in %s.", run)
        if before := run.metrics.get("before"):
            perplexities = (scores["masked_lm_perplexity"] for scores in (before, run.metrics))
            log.info("Held-out perplexity: %.2f before this run, and %.2f after.", *perplexities)
        return run.metrics

    def _usual_objective(self, corpus_records: _Records) -> str:
        if self.start and self.start.config.causal:
            return "ltr"
        family_flag = self.options.model.overrides.get("family", "bert")
        style = FAMILIES[self.start.config.family if self.start else family_flag].head_style
        has_pairs = all(records.shape.has_pairs for records in corpus_records.phases)
        return "mlm_nsp" if has_pairs and style.takes_next_sentence else "mlm"

    def _new_model(self, objective: str) -> Pretrainer:
        overrides = {**self.options.model.overrides, "objective": objective, "add_tokens": None}
        if self.start:
            return Pretrainer.from_checkpoint(self.start, **overrides)
        tokenizer = Tokenizer(self.vocabulary)
        return Pretrainer.from_architecture(str(self.options.architecture), tokenizer, **overrides)

    @contextlib.contextmanager
    def _gathered(self) -> Iterator[_Records]:
        """Text is prepared in a temporary folder, into the same bytes each time."""
        options, folders = self.options, contextlib.ExitStack()
        packing = "segment_pair" if options.objective == "mlm_nsp" else "doc_sentences"
        packing = options.preparation.packing or packing

        def opened(patterns: str | None, **changes: Any) -> RecordSet:
            """Other files, or else the corpus."""
            text = options.corpus
            if patterns:
                text = dataclasses.replace(text, input_file=patterns, dataset=None)
            if text.input_file and record_sets.are_records(text.input_file):
                require(not text.dataset, "--dataset is text, and cannot be mixed with records.")
                return RecordSet(text.input_file)
            corpus = Corpus.of(text)
            folder = folders.enter_context(tempfile.TemporaryDirectory(prefix="bert-zoo-"))
            preparation = dataclasses.replace(options.preparation, packing=packing, **changes)
            write_records(corpus, self.vocabulary, preparation, Folder.at(folder))
            record_set = RecordSet(folder)
            record_set.name = corpus.name
            return record_set

        with folders:
            whole: dict[str, Any] = {"held_out_share": 0.0} if options.eval_file else {}
            phases = [opened(None, **whole)]
            if options.phase2_share:
                longer = whole | {"max_seq_length": options.phase2_max_seq_length}
                phases.append(opened(options.phase2_input_file, **longer))
                if phases[1].digests == phases[0].digests:
                    log.warning("Both phases read the same records. Give --phase2_input_file.")
            held_out = opened(options.eval_file, **whole) if options.eval_file else None
            yield _Records(phases, held_out or phases[0].held_out())

    def _identity(
        self, corpus_records: _Records, objective: str, described: Callable[[Masking], Any]
    ) -> list[Any]:
        options, model = self.options, self.options.model
        return [
            [model_identity(model.source), model.revision] if self.start else options.architecture,
            {name: value for name, value in model.overrides.items() if name in FIRST_SETTINGS},
            [
                records and (records.digests, records.rule and described(records.rule))
                for records in (*corpus_records.phases, corpus_records.held_out)
            ],
            objective,
            (options.num_train_steps, options.num_train_epochs, options.phase2_share),
            (options.train_batch_size, options.phase2_train_batch_size),
            stored(options.recipe, later=False),
            options.seed,
            self.devices.identity,
        ]

    def _total_steps(self, records: RecordSet) -> int:
        batches = self.devices.execution.gradient_accumulation_steps
        per_step = self.growth.mean_size * batches
        per_pass, passes = math.ceil(records.count / per_step), self.options.num_train_epochs or 1
        return self.options.num_train_steps or max(int(passes * per_pass), 1)

    def _describe(self, model: Pretrainer, corpus_records: _Records) -> None:
        for records in corpus_records.phases:
            masks = "static" if records.shape.slots else "dynamic"
            described = (records.name, f"{records.count:,}", records.shape.width, masks)
            log.info("%s: %s records of up to %d tokens, with %s masks.", *described)
        steps, size = self._total_steps(corpus_records.phases[0]), model.count_params()
        log.info(f"{steps:,} steps of {model.settings.objective} on {size:,} parameters.")
        if corpus_records.held_out is None:
            log.warning("Nothing is held out, so training records are scored. Give --eval_file.")
        if (self.options.recipe.num_warmup_steps or 0) >= steps:
            log.warning("The run ends before its warm-up does. Lower --num_warmup_steps.")

    def _train(self, model: Pretrainer, corpus_records: _Records, run: RunFolder) -> None:
        options, (first, *second) = self.options, corpus_records.phases
        total, parts = self._total_steps(first), model.execution.gradient_accumulation_steps
        between_scores = min(options.eval_steps or options.running.save_checkpoints_steps, total)
        order = feeds.Order(options.train_batch_size, parts, True, options.seed, between_scores)
        of_first = functools.partial(model.feed, first, None, None)
        feed = self.growth.feed(of_first, order, first.count, total)
        for records in second:
            size = options.phase2_train_batch_size or options.train_batch_size
            order = feeds.Order(size, parts, seed=options.seed + 1)
            step = total - round((options.phase2_share or 0) * total)
            feed = feed.then(step, model.feed(records, None, None, order))
        scored = (corpus_records.held_out or first).in_order(
            self.vocabulary, options.eval_batch_size
        )

        def validate(steps: int | None = options.max_eval_steps) -> dict[str, Any]:
            return model.inference.evaluate(scored, steps=steps)[0]

        # The model has its starting weights here, even in a run that resumes.
        before = scalars(validate(None)) if self.start and corpus_records.held_out else {}
        plan = Plan(steps=total, seed=options.seed, recipe=options.recipe, validate=validate)
        history = train_in(run, options.running, model, feed, model.objective(), plan)
        evaluation = Evaluation.of(validate(None) if corpus_records.held_out else validate())
        if before:
            evaluation.metrics["before"] = before
        uses = [
            (phase.name, f"{phase.count:,} records for training") for phase in corpus_records.phases
        ]
        if corpus_records.held_out:
            name = options.eval_file or "held-out documents"
            uses.append((name, f"{corpus_records.held_out.count:,} records for the scores"))
        base = self.start.source if self.start else None
        card = model_card.ModelCardData(model, Provenance.of(options, "pretrain"), base, uses)
        with run.results() as scratch:
            model.save_pretrained(scratch)
            evaluation.write(scratch)
            model_card.write(scratch, card, history, evaluation.metrics)
