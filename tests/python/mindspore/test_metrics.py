import numpy as np
import pytest

from rowkit.mindspore import Tensor, nn

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.random((40, 6), np.float32), RNG.integers(5, size=40)
PREDICTED, LABELLED = np.eye(6)[SCORES.argmax(1)], np.eye(6)[LABELS]
RIGHT = (PREDICTED * LABELLED).sum(0)


def in_two_batches(metric, *arrays):
    metric.update(*(Tensor(array[:7]) for array in arrays))
    metric.update(*(array[7:] for array in arrays))
    return metric.eval()


@pytest.mark.parametrize("labels", [LABELS, LABELLED], ids=["ids", "one-hot"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("acc", RIGHT.sum() / 40),
        ("top_5_accuracy", np.mean(SCORES.argmin(1) != LABELS)),
        ("precision", RIGHT / PREDICTED.sum(0)),
        ("recall", RIGHT / np.maximum(LABELLED.sum(0), 1)),
        ("F1", 2 * RIGHT / (PREDICTED + LABELLED).sum(0)),
    ],
)
def test_a_classifiers_metrics(name, expected, labels):
    metric = nn.get_metric_fn(name)
    assert in_two_batches(metric, SCORES, labels) == pytest.approx(expected)
    metric.clear()
    with pytest.raises(RuntimeError, match="call update first"):
        metric.eval()


def test_multilabel_metrics_count_by_sample():
    predicted, labels = [[1, 1, 0], [0, 1, 0]], [[1, 0, 0], [0, 1, 0]]
    assert nn.Accuracy("multilabel")(predicted, labels) == 0.5
    assert nn.Precision("multilabel")(predicted, labels).tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="only 0 and 1"):
        nn.Recall("multilabel")([[0.5]], [[1]])


def test_the_area_under_the_roc_is_the_share_of_pairs_in_order():
    scores, labels = SCORES[:, 0].round(1), LABELS % 2
    gaps = scores[labels == 1, None] - scores[labels == 0]
    false, true, thresholds = in_two_batches(nn.ROC(), scores, labels)
    assert nn.auc(false, true) == nn.auc(false[::-1], true[::-1]) == pytest.approx(np.mean(np.sign(gaps) + 1) / 2)
    assert thresholds[1:].tolist() == np.unique(scores)[::-1].tolist()
    with pytest.raises(ValueError, match="no negative"):
        nn.ROC()([0.5], [1])


def test_set_indexes_chooses_the_inputs():
    assert nn.MAE().set_indexes([2, 0])([1.0], [50.0], [4.0]) == 3
