"""One record for each family of encoders: the `FAMILY` of a module here. No TensorFlow."""

import importlib
import pkgutil

from keras_bert_zoo.families.family import Family

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
FAMILIES: dict[str, Family] = {
    m.FAMILY.model_type: m.FAMILY for m in _MODULES if "FAMILY" in dir(m)
}
# The same, and also by the model types that their checkpoints were first released under.
BY_MODEL_TYPE = {f.released.model_type: f for f in FAMILIES.values() if f.released} | FAMILIES
