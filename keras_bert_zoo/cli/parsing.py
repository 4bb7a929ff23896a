"""From the command line, flagfiles and recipes to the flags' values."""

import re
from collections.abc import Sequence
from pathlib import Path

from absl import flags as absl_flags
from absl.flags import FlagValues

from keras_bert_zoo.errors import InputError, listing, require, suggestion
from keras_bert_zoo.files import flagfiles

# Flags that say the same thing in two ways. A recipe's gives way to the user's.
_RIVALS = [
    ("model", "architecture"),
    ("num_train_steps", "num_train_epochs"),
    ("num_warmup_steps", "warmup_proportion"),
]
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def _with_last_models(arguments: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """A later --model takes the place of a flagfile's, and does not join it in a sweep."""
    origins = {
        place: where.rsplit(":", 2)[0]  # the file, without the line
        for place, (where, argument) in enumerate(arguments)
        if re.match("--?model(=|$)", argument)
    }
    last = origins[max(origins)] if origins else ""
    beaten = {place for place, origin in origins.items() if origin not in ("", last)}
    return [argument for place, argument in enumerate(arguments) if place not in beaten]


def _apply(flags: FlagValues, arguments: Sequence[tuple[str, str]]) -> None:
    arguments = _with_last_models(arguments) if "choose" in flags else arguments
    try:
        named = [a.partition("=")[2] for _, a in arguments if a.startswith(flagfiles.FLAG)]
        others = (a for _, a in arguments if not a.startswith(flagfiles.FLAG))
        _, *stray = flags(["bert-zoo", *others])
        flags["flagfile"].value = named
    except absl_flags.UnrecognizedFlagError as error:
        where = next((w for w, a in arguments if a.lstrip("-").startswith(error.flagname)), "")
        near = suggestion(f"--{error.flagname}", (f"--{name}" for name in flags))
        raise InputError(f"{where}no flag --{error.flagname}.{near or ' See --help.'}") from None
    except absl_flags.Error as error:
        raise InputError(f"{error}.") from None
    require(
        not stray, f"{listing(stray)}: not a flag. Write --name=value, and put a glob in quotes."
    )


def parse(flags: FlagValues, arguments: Sequence[str]) -> None:
    expanded = list(flagfiles.expanded(arguments))
    _apply(flags, expanded)
    if recipe := "recipe" in flags and flags.recipe:  # read first, so that other flags win
        names = sorted(path.stem for path in RECIPES.glob("*.flags"))
        require(
            recipe in names,
            f'no recipe "{recipe}".{suggestion(recipe, names)} The recipes: {listing(names, 99)}.',
        )
        pairs = (pair for rivals in _RIVALS for pair in (rivals, rivals[::-1]))
        beaten = tuple(f"--{b}=" for a, b in pairs if a in flags and flags[a].present)
        lines = flagfiles.expanded([f"--flagfile={RECIPES / recipe}.flags"])
        flags.unparse_flags()
        _apply(flags, [*(line for line in lines if not line[1].startswith(beaten)), *expanded])
