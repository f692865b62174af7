"""Suppression on three boxes, of which the first two overlap by 0.82."""

import numpy as np
import pytest

from armconv.layers import DetectionOutput, DetectionPostProcess, NonMaxSuppression
from tests.support import assert_close

BOXES = np.float32([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 5, 1, 6]])
SCORES = np.float32([[[0, 0.8, 0.7], [0, 0.9, 0.1], [0, 0.2, 0.6]]])


@pytest.mark.parametrize(("limit", "overlap", "kept"), [(9, 0.5, [1, 2]), (9, 0.9, [1, 0, 2]), (1, 0.9, [1])])
def test_non_max_suppression_takes_corners_in_any_order(limit, overlap, kept):
    controls = map(np.array, (limit, overlap, 0.0))
    rows = NonMaxSuppression().evaluate(BOXES[None, :, [2, 1, 0, 3]], SCORES[:, None, :, 1], *controls)
    assert rows.tolist() == [[0, 0, box] for box in kept]


@pytest.mark.parametrize(
    ("regular", "classes", "scores"), [(False, [0, 1, 0], [9, 6, 0]), (True, [0, 1, 1], [9, 7, 6])]
)
def test_post_process(regular, classes, scores):
    anchors = np.hstack([BOXES[:, :2] + 0.5, np.ones((3, 2), np.float32)])
    layer = DetectionPostProcess(2, 3, 0.5, 0.5, (10, 10, 5, 5), regular)
    boxes, got_classes, got_scores, count = layer.evaluate(np.zeros((1, 3, 4), np.float32), SCORES, anchors)
    assert (got_classes.tolist(), count.tolist()) == ([classes], [np.count_nonzero(scores)])
    assert_close(got_scores, np.float32([scores]) / 10)
    assert_close(boxes[0, 0], BOXES[1])


@pytest.mark.parametrize(
    ("threshold", "rows"), [(0.5, [[0, 1, 0.9, *BOXES[1]], [0, 2, 0.7, *BOXES[0]]]), (0.95, [[0, *[-1] * 6]])]
)
def test_detection_output(threshold, rows):
    layer = DetectionOutput("center_size", 0.5, threshold, keep_top_k=2)
    assert_close(layer.evaluate(np.zeros((1, 3, 1, 4), np.float32), SCORES, BOXES, BOXES), np.float32([[rows]]))
