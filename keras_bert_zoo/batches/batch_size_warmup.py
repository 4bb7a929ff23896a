"""A batch that doubles over the first part of a training."""

from collections.abc import Callable
from typing import NamedTuple

from keras_bert_zoo.batches.feeds import Feed, Order


class BatchSizeWarmup(NamedTuple):
    first_size: int
    full_size: int
    share: float  # of the steps, which the smaller sizes divide equally

    @property
    def smaller_sizes(self) -> list[int]:
        doubled = (self.first_size << turn for turn in range(self.full_size.bit_length()))
        return [size for size in doubled if size < self.full_size]

    @property
    def mean_size(self) -> float:
        if not (sizes := self.smaller_sizes):
            return self.full_size
        return self.share * sum(sizes) / len(sizes) + (1 - self.share) * self.full_size

    def feed(self, make: Callable[[Order], Feed], order: Order, count: int, steps: int) -> Feed:
        """Returns a feed in which each batch size continues where the last one stopped."""
        sizes = [*self.smaller_sizes, self.full_size]
        whole = make(order._replace(batch_size=sizes[0]))
        began, skipped = 0, 0
        for stage, size in enumerate(sizes[1:], 1):
            step = round(stage * self.share * steps / (len(sizes) - 1))
            before, after = (
                stage_size * order.batches_per_step for stage_size in (sizes[stage - 1], size)
            )
            passes, taken = divmod(skipped + step - began, -(-count // before))
            began, skipped = step, passes * -(-count // after) - (-taken * before // after)
            whole = whole.then(step, make(order._replace(batch_size=size)), skipped)
        return whole
