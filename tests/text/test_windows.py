import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.text import ragged, windows
from keras_bert_zoo.text.pieces import Pieces

PAD, UNK, CLS, SEP = range(4)
VOCABULARY = vocabularies.build(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])


def runs(counts, first_id=100):
    places = tf.range(sum(counts))
    splits = ragged.splits_of(tf.constant(counts))
    return windows.Runs.whole(Pieces(places + first_id, places, places + 1, places >= 0, splits))


@given(st.integers(0, 20), st.integers(0, 20), st.integers(5, 24))
def test_a_pair_is_cut_as_the_original_cuts_it(first, second, length):
    a, b = list(range(100, 100 + first)), list(range(200, 200 + second))
    while len(a) + len(b) > length - 3:
        (a if len(a) > len(b) else b).pop()
    batch, *_, truncated, _, _ = windows.fit(VOCABULARY, length, runs([first]), runs([second], 200))
    assert batch.input_ids.numpy().tolist() == [[CLS, *a, SEP, *b, SEP]]
    assert batch.segment_ids.numpy().tolist() == [[0] * (len(a) + 2) + [1] * (len(b) + 1)]
    assert truncated.numpy().tolist() == [len(a) + len(b) < first + second]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=4), st.integers(1, 12), st.integers(1, 15))
def test_each_piece_is_owned_once_by_a_window_that_gives_it_the_most_context(counts, size, stride):
    slides = windows.slide(runs(counts), tf.fill([len(counts)], size), stride, None)
    seen, owned = (
        [range(b, b + n) for b, n in zip(r.begins.numpy(), r.counts.numpy(), strict=True)]
        for r in (slides.runs, slides.owned)
    )
    assert [piece for part in owned for piece in part] == list(range(sum(counts)))
    for window, part in zip(seen, owned, strict=True):
        for piece in part:
            context = [min(piece - w[0], w[-1] - piece) for w in (window, *seen) if piece in w]
            assert piece in window and context[0] == max(context)


def test_a_row_with_too_many_windows_says_that_it_was_cut():
    slides = windows.slide(runs([30, 5]), tf.constant([10, 10]), 5, max_windows=2)
    assert slides.example.numpy().tolist() == [0, 0, 1]
    assert slides.truncated.numpy().tolist() == [True, False]
