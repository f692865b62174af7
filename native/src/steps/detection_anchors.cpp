// TFLite's detector, whose results have a fixed size and end in zeros.
#include "steps/detection.h"

namespace armconv {
namespace {

using namespace detection;

class AnchorDetector : public Step {
 public:
  AnchorDetector(const schema::DetectFromAnchors& op, Setup& setup)
      : offsets_(setup.source(op.offsets, 2, kFloat)),
        scores_(setup.source(op.scores, 2, kFloat)),
        anchors_(setup.source(op.anchors, 2, kFloat)),
        scales_(setup.source(op.scales, 1, kFloat)),
        boxes_out_(setup.destination(op.boxes, 2, kFloat)),
        labels_out_(setup.destination(op.labels, 1, kFloat)),
        scores_out_(setup.destination(op.best_scores, 1, kFloat)),
        count_out_(setup.destination(op.count, 0, kFloat)),
        count_(scores_.shape[0]),
        classes_(scores_.shape[1]),
        rows_(boxes_out_.shape[0]),
        most_detections_(checked_product(op.max_detections, 1)),
        is_regular_(op.regular),
        suppression_{float(op.score_threshold), float(op.overlap_threshold), most_detections_, INT64_MAX, 1, true} {
    require(has_shape(offsets_, {count_, 4}) && anchors_.has_shape_of(offsets_) && has_shape(scales_, {4}) &&
                has_shape(boxes_out_, {rows_, 4}) && has_shape(labels_out_, {rows_}) &&
                has_shape(scores_out_, {rows_}) && classes_ > 0 && most_detections_ > 0 && most_detections_ <= rows_,
            "boxes do not fit their scores or result");
    if (is_regular_) suppression_.most_kept = std::min(suppression_.most_kept, op.detections_per_class);
    kept_ = reserve_candidates(setup, is_regular_ ? classes_ : 0, count_, suppression_.most_kept);
    ranked_ = setup.reserve_shared<Candidate>(classes_);
    kernel = "detect";
  }

  void run(const Frame& frame) const override {
    Candidate* kept = kept_.in(frame.shared);
    const Index found = select(frame, kept), rows_each = is_regular_ ? 1 : rows_ / most_detections_;
    for (Index row = 0; row < rows_; ++row) write(frame, row, {});
    for (Index i = 0; i < found; ++i) {
      if (is_regular_) {
        write(frame, i, kept[i]);
        continue;
      }
      Candidate* ranked = ranked_.in(frame.shared);
      const Grid score_at(frame, scores_);
      for (Index label = 0; label < classes_; ++label)
        ranked[label] = {score_at(kept[i].index, label), label, 0, kept[i].box};
      const Index labels = keep_best(ranked, classes_, rows_each);
      for (Index rank = 0; rank < labels; ++rank) write(frame, i * rows_each + rank, ranked[rank]);
    }
    *frame.data(count_out_) = float(found);
  }

 private:
  Index select(const Frame& frame, Candidate* kept) const {
    const Grid offset_at(frame, offsets_), score_at(frame, scores_), anchor_at(frame, anchors_),
        scale_at(frame, scales_);
    auto box_of = [&](Index i) {
      Box offsets = offset_at.box(i);
      for (int side = 0; side < 4; ++side) offsets[side] /= scale_at(side);
      return shifted(anchor_at.box(i), offsets);
    };
    auto best_score = [&](Index i) {
      float best = -INFINITY;
      for (Index label = 0; label < classes_; ++label) {
        if (std::isnan(score_at(i, label))) return NAN;
        best = std::max(best, score_at(i, label));
      }
      return best;
    };
    if (!is_regular_) return suppression_.apply(kept, 0, count_, best_score, box_of);
    Index total = 0;
    for (Index label = 0; label < classes_; ++label) {
      total += suppression_.apply(kept + total, label, count_, [&](Index i) { return score_at(i, label); }, box_of);
    }
    return keep_best(kept, total, most_detections_);
  }

  void write(const Frame& frame, Index row, const Candidate& detection) const {
    const Grid box_at(frame, boxes_out_), label_at(frame, labels_out_), score_at(frame, scores_out_);
    for (int side = 0; side < 4; ++side) box_at(row, side) = detection.box[side];
    label_at(row) = float(detection.label), score_at(row) = detection.score;
  }

  Tensor offsets_, scores_, anchors_, scales_, boxes_out_, labels_out_, scores_out_, count_out_;
  Index count_, classes_, rows_, most_detections_;
  bool is_regular_;
  Suppression suppression_;
  Slot<Candidate> kept_, ranked_;
};

}  // namespace

StepPointer prepare(const schema::DetectFromAnchors& op, Setup& setup) {
  return std::make_unique<AnchorDetector>(op, setup);
}

}  // namespace armconv
