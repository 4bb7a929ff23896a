"""Chooses a `tf.distribute` strategy, and lets its workers agree on things."""

import functools
import json
import os
from typing import Any

import tensorflow as tf

from keras_bert_zoo.errors import InputError, log, require


@functools.cache  # a second strategy in a process would reuse the first one's collective keys
def create(name: str = "auto", tpu: str | None = None) -> tf.distribute.Strategy:
    """Several workers and a TPU have to be set up before TensorFlow's first op."""
    gpus = tf.config.list_physical_devices("GPU")
    if name == "auto":
        name = "mirrored" if len(gpus) > 1 else "one_device"
        name = "tpu" if tpu else "multi_worker_mirrored" if _worker_count() > 1 else name
    require(name == "tpu" or not tpu, f"--tpu does not go with --distribution_strategy={name}.")
    if name == "one_device":
        return tf.distribute.get_strategy()
    if name == "mirrored":
        strategy = tf.distribute.MirroredStrategy(
            tf.config.list_logical_devices("GPU" if gpus else "CPU")
        )
    else:
        strategy = _on_tpu(tpu) if name == "tpu" else _on_workers()
    log.info("Training on %d replicas (%s).", strategy.num_replicas_in_sync, name)
    return strategy


def _worker_count() -> int:
    try:
        described = json.loads(os.environ.get("TF_CONFIG") or "{}")
        return sum(len(described.get("cluster", {}).get(job, ())) for job in ("chief", "worker"))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG is not a JSON description of a cluster: {error}.") from None


def _on_workers() -> tf.distribute.Strategy:
    require(_worker_count(), "several workers need TF_CONFIG, which names them, and it is not set.")
    log.info("Waiting for all %d workers.", _worker_count())
    ways = tf.distribute.experimental.CommunicationImplementation
    way = ways.NCCL if tf.config.list_physical_devices("GPU") else ways.AUTO  # which is a ring
    options = tf.distribute.experimental.CommunicationOptions(implementation=way)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (ValueError, tf.errors.OpError) as error:
        raise InputError(f"TF_CONFIG: the workers could not be joined: {error!s:.300}") from None


def _on_tpu(name: str | None) -> tf.distribute.Strategy:
    require(name, "the tpu strategy needs a TPU. Give --tpu its name, or --tpu=local on a TPU VM.")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        raise InputError(f"--tpu={name}: the TPU could not be set up: {error!s:.300}") from None


def has_only_cpus() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


@functools.cache
def gpu_bytes() -> int:
    """Returns the memory of the smallest GPU that TensorFlow sees, or 0 if it sees none."""
    if not tf.config.list_logical_devices("GPU"):
        return 0
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        devices = session.list_devices()
    return min(device.memory_limit_bytes for device in devices if device.device_type == "GPU")


def gpu_capabilities() -> list[tuple[int, int]]:
    """Returns each GPU's CUDA compute capability, and (0, 0) for another maker's."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [own.get("compute_capability", (0, 0)) for own in details]


def is_default(strategy: tf.distribute.Strategy) -> bool:
    """Whether it is the one that applies outside any scope, with one device and plain variables."""
    return "Default" in type(strategy).__name__


def is_tpu(strategy: tf.distribute.Strategy) -> bool:
    return "TPUStrategy" in type(strategy).__name__


def has_workers(strategy: tf.distribute.Strategy) -> bool:
    """Whether other processes run this same program."""
    replicas = strategy.num_replicas_in_sync
    return (
        replicas > 1 and not is_tpu(strategy) and len(strategy.extended.worker_devices) < replicas
    )


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return not has_workers(strategy) or strategy.extended.should_checkpoint


def from_all(strategy: tf.distribute.Strategy, value: Any) -> tf.Tensor:
    """The value of each replica's worker, stacked, the chief's first. All workers must call it."""
    local_value = tf.convert_to_tensor(value)[None]
    if not has_workers(strategy):
        return local_value
    return strategy.gather(
        strategy.experimental_distribute_values_from_function(lambda _: local_value), 0
    )


def wait_for_all(strategy: tf.distribute.Strategy) -> None:
    from_all(strategy, 0.0)


def from_chief(strategy: tf.distribute.Strategy, value: Any) -> tf.Tensor:
    return from_all(strategy, value)[0]
