"""The models that a run trains, each with its own rate, epochs and settings.

The options are resolved here, once: whatever the user left open becomes a flag, so that run.flags
repeats the run whatever the defaults become. A `Trial` then gets only what it needs of them.
"""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.finetuning import defaults
from keras_bert_zoo.finetuning.choices import Schedule
from keras_bert_zoo.finetuning.procedure import FineTuning
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.formats.export_folder import fit_for_urls
from keras_bert_zoo.readers.tables.headers import distinct_names
from keras_bert_zoo.runs import earlier_runs, trial
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.finetune_inputs import (
    FinetuneInputs,
    LoadedInputs,
    chosen_settings,
    starting_point,
)
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.runs import TrainingOptions
from keras_bert_zoo.specs.versions import DefaultsOf, stored
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.tasks.task import Task

_FEWEST_ROWS_TO_CHOOSE_AN_EPOCH = 200  # on fewer, the best score is mostly the luckiest
# The students that --choose=fastest tries if none is named: these shares of the teacher's layers,
# and these models if it has their vocabulary, and so their language.
_SHARES_OF_A_TEACHER = (1 / 3, 1 / 2)
_SMALL_ENGLISH_MODELS, _THEIR_TOKENS = ("bert-tiny", "all-MiniLM-L6-v2"), 30_522


def _work(config: EncoderConfig, layers: int) -> int:
    """The weights that a token is multiplied by. Unlike a timing, all workers agree on it."""
    inner = (2 + config.gated) * config.intermediate_size
    return layers * config.hidden_size * (4 * config.hidden_size + inner)


class Start(NamedTuple):
    """A checkpoint, and the options that name it alone, with one count of its layers."""

    model: ModelOptions
    checkpoint: Checkpoint

    @property
    def layers(self) -> int:
        return self.model.overrides.get("num_layers", self.checkpoint.config.num_layers)

    @property
    def work(self) -> int:
        return _work(self.checkpoint.config, self.layers)

    @property
    def name(self) -> str:
        cut = f"-layers-{self.layers}" if "num_layers" in self.model.overrides else ""
        return fit_for_urls(Path(self.model.source).name) + cut


def with_models_apart(options: FinetuneOptions) -> FinetuneOptions:
    """Splits `--model=a,b`."""
    sources = [source for flag in options.model.sources for source in paths.split_patterns(flag)]
    model = dataclasses.replace(options.model, sources=list(dict.fromkeys(sources)))
    return dataclasses.replace(options, model=model)


def models_in(options: FinetuneOptions) -> list[ModelOptions]:
    """Returns options for each model that is named. A student may be made of its teacher."""
    model, sources = options.model, options.model.sources
    if not sources and model.teacher and (options.layer_counts or options.keeps_fastest):
        sources = [model.teacher]
    require(sources, "give --model. See --help.")
    require(len(sources) == 1 or not model.revision, "--revision goes with a single --model.")
    return [dataclasses.replace(model, sources=[source]) for source in sources]


def starts_of(options: FinetuneOptions, loaded: LoadedInputs) -> dict[str, Start]:
    """Returns them by name, from the cheapest up. `loaded` has the first model's checkpoint."""
    models, starts = models_in(options), []
    checkpoints = [loaded.checkpoint, *map(starting_point, models[1:])]
    for model, checkpoint in zip(models, checkpoints, strict=True):
        depth, counts = checkpoint.config.num_layers, set(options.layer_counts)
        if len(models) > 1:  # a shallower one is then tried whole
            counts = {min(count, depth) for count in counts}
        if not (counts or options.model.sources):
            counts = {max(round(share * depth), 1) for share in _SHARES_OF_A_TEACHER}
        for layers in [{"num_layers": count} for count in sorted(counts)] or [{}]:
            cut = dataclasses.replace(model, overrides={**model.overrides, **layers})
            starts.append(Start(cut, checkpoint))
    if not (options.layer_counts or options.model.sources):
        starts += _small_models_for(loaded.checkpoint.vocabulary, options.model)
    starts.sort(key=lambda start: start.work)
    teacher = loaded.teacher
    if options.keeps_fastest and teacher and teacher.task == loaded.task.task_name:
        starts = _cheaper_than(teacher, starts)
    return dict(zip(distinct_names([start.name for start in starts]), starts, strict=True))


def _small_models_for(vocabulary: Vocabulary, model: ModelOptions) -> list[Start]:
    is_theirs = (
        vocabulary.is_wordpiece and vocabulary.lowercase and len(vocabulary.tokens) == _THEIR_TOKENS
    )
    names = _SMALL_ENGLISH_MODELS if is_theirs else ()
    models = (dataclasses.replace(model, sources=[name], revision=None) for name in names)
    return [Start(small, starting_point(small)) for small in models]


def _cheaper_than(teacher: Checkpoint, starts: list[Start]) -> list[Start]:
    """No other student could be kept in the place of its teacher."""
    most = _work(teacher.config, teacher.config.num_layers)
    cheaper = [start for start in starts if start.work < most]
    require(
        cheaper, f"{teacher.source}: no student is smaller. Give another --model, or --num_layers."
    )
    if others := [start.name for start in starts[len(cheaper) :]]:
        log.info("These are no smaller than the teacher, and are left out: %s.", listing(others))
    return cheaper


def _with_schedule(
    options: FinetuneOptions, tuning: FineTuning[Task], eval_rows: int
) -> FinetuneOptions:
    training = options.training
    chosen = tuning.schedule(None, training.num_train_epochs)
    if training.num_train_epochs is None:
        training = dataclasses.replace(training, num_train_epochs=float(chosen.epochs))
        if not training.asks_for_best_epoch:
            if eval_rows < _FEWEST_ROWS_TO_CHOOSE_AN_EPOCH and training.keep_best_epoch is None:
                training = dataclasses.replace(training, keep_best_epoch=False)
            between = defaults.epochs_between_scores(chosen.epochs, tuning.starts_from_probe)
            training = dataclasses.replace(training, eval_epochs=training.eval_epochs or between)
    rates: Any = options.learning_rates or (chosen.learning_rate,)
    return dataclasses.replace(options, learning_rates=rates, training=training)


def _with_settings(options: FinetuneOptions, tuning: FineTuning[Task]) -> FinetuneOptions:
    model = tuning.model
    chosen = {name: getattr(model.settings, name) for name in chosen_settings(type(model))}
    return dataclasses.replace(
        options,
        model=dataclasses.replace(options.model, overrides={**options.model.overrides, **chosen}),
        training=dataclasses.replace(options.training, calibrate=tuning.calibrates),
    )


class Candidate:
    """One model, with a trial for each rate and seed."""

    def __init__(self, options: FinetuneOptions, inputs: FinetuneInputs, devices: Devices) -> None:
        self.options, self.inputs, self.devices = options, inputs, devices
        eval_rows = len(next(iter(inputs.evals.values()), []))
        if not (options.learning_rates and options.training.num_train_epochs):
            self.options = _with_schedule(options, self.first_tuning, eval_rows)
        is_open = options.training.calibrate is None or any(
            name not in options.model.overrides for name in chosen_settings(inputs.task)
        )
        if is_open and inputs.defaults_of is DefaultsOf.TODAY:
            self.options = _with_settings(self.options, self.first_tuning)
        self.trials = trials_of(self.options)

    def identity(self, options: FinetuneOptions) -> list[Any]:
        """Returns what the result of all its trials, or of one, depends on."""
        # The held-out rows are in the inputs' identity, however they were chosen.
        trials = [
            stored(training, later=False) | {"held_out_seed": None}
            for training in trials_of(options).values()
        ]
        identity = [self.inputs.identity, trials, options.do_predict, self.devices.identity]
        overrides = options.model.overrides
        of_heads = [options.training.recipe.solve_head, overrides.get("keep_labels")]
        chosen = list(map(overrides.get, chosen_settings(self.inputs.task)))
        return identity + earlier_runs.fingerprinted(self.inputs.defaults_of, of_heads, chosen)

    @functools.cached_property
    def first_tuning(self) -> FineTuning[Task]:
        """Loading the model takes time, so a finished run does so only to make its choices."""
        return self.load(dataclasses.replace(self.options.training, seed=self.options.seeds[0]))

    def load(self, training: TrainingOptions) -> FineTuning[Task]:
        return trial.load_tuning(self.inputs, training, self.devices, self.options.eval_batch_size)

    def describe_schedule(self, prefix: str) -> None:
        training = self.options.training
        schedule = Schedule(self.options.learning_rates[0], training.num_train_epochs or 1)
        scorings = len(trial.scored_epochs(training))
        log.info("%s%s", prefix, self.first_tuning.describe(schedule, scorings, len(self.trials)))

    def alone(self, training: TrainingOptions, output_dir: str) -> FinetuneOptions:
        """Returns the options of one trial, as a run of its own."""
        rates: Any = (training.recipe.learning_rate,)
        return dataclasses.replace(
            self.options,
            learning_rates=rates,
            seeds=(training.seed,),
            training=training,
            output_dir=output_dir,
            choose=FinetuneOptions.choose,
            tolerance=FinetuneOptions.tolerance,
        )


def trials_of(options: FinetuneOptions) -> dict[str, TrainingOptions]:
    """One for each rate and seed, by the end of its folder's name in a sweep."""
    return {
        f"rate-{rate:g}-seed-{seed}": dataclasses.replace(
            options.training,
            recipe=dataclasses.replace(options.training.recipe, learning_rate=rate),
            seed=seed,
            held_out_seed=options.split_seed,
        )
        for rate, seed in itertools.product(options.learning_rates, options.seeds)
    }
