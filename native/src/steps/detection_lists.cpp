// Detectors whose result is a list with a count: those of ONNX and Caffe.
#include "steps/detection.h"

namespace armconv {
namespace {

using namespace detection;

Box ordered(Box box) {
  if (box[2] < box[0]) std::swap(box[0], box[2]);
  if (box[3] < box[1]) std::swap(box[1], box[3]);
  return box;
}

Box decoded(schema::BoxCoding coding, Box prior, Box offsets, const Box& variances) {
  const float sizes[] = {prior[2] - prior[0], prior[3] - prior[1]};
  for (int i = 0; i < 4; ++i) offsets[i] *= variances[i];
  if (coding == schema::BoxCoding::kCenterSize) {
    return shifted({(prior[0] + prior[2]) / 2, (prior[1] + prior[3]) / 2, sizes[0], sizes[1]}, offsets);
  }
  for (int i = 0; i < 4; ++i) prior[i] += coding == schema::BoxCoding::kCorner ? offsets[i] : offsets[i] * sizes[i % 2];
  return prior;
}

// Appends to a bounded result, [most rows, columns], and keeps its count.
template <class T>
class RowList {
 public:
  RowList(const Frame& frame, const Tensor& rows, const Tensor& count)
      : rows_(frame, rows), most_(rows.shape[0]), count_(*frame.data<int64_t>(count) = 0) {}

  bool is_empty() const { return !count_; }

  void append(std::initializer_list<T> values) {
    require(count_ >= 0 && count_ < most_, "its detections exceed their bound");
    const Index row = Index(count_++);
    for (const T& value : values) rows_(row, &value - values.begin()) = value;
  }

 private:
  Grid<T> rows_;
  Index most_;
  int64_t& count_;
};

}  // namespace

StepPointer prepare(const schema::Suppress& op, Setup& setup) {
  const Tensor boxes = setup.source(op.boxes, 3, kFloat), scores = setup.source(op.scores, 3, kFloat);
  const Tensor limit = setup.source(op.limit, 0), most_overlap = setup.source(op.overlap, 0);
  const Tensor least_score = setup.source(op.least, 0);
  const Tensor y = setup.destination(op.y, 2, DataType::kInt64), found = setup.destination(op.count, 0, y.type);
  const Index batch = scores.shape[0], classes = scores.shape[1], count = scores.shape[2];
  require(has_shape(boxes, {batch, count, 4}) && y.shape[1] == 3, "boxes do not fit their scores or result");
  const auto slot = setup.reserve_shared<Candidate>(count);
  return make_step("suppress", [=, is_centered = op.centered](const Frame& frame) {
    auto value_of = [&](const Tensor& scalar) {
      double value;
      load_wide(along(frame, scalar, -1, 0), 1, &value);
      return value;
    };
    const int64_t most_kept = int64_t(std::fmin(std::fmax(value_of(limit), 0), count));
    const Suppression suppression{float(value_of(least_score)), float(value_of(most_overlap)), most_kept};
    const Grid box_at(frame, boxes), score_at(frame, scores);
    RowList<int64_t> rows(frame, y, found);
    Candidate* kept = slot.in(frame.shared);
    for (Index image = 0; image < batch; ++image) {
      auto box_of = [&](Index i) {
        return (is_centered ? corners(box_at.box(image, i)) : ordered(box_at.box(image, i)));
      };
      for (Index label = 0; label < classes; ++label) {
        auto score_of = [&](Index i) { return score_at(image, label, i); };
        const Index survivors = suppression.apply(kept, label, count, score_of, box_of);
        for (Index i = 0; i < survivors; ++i) rows.append({image, label, kept[i].index});
      }
    }
  });
}

StepPointer prepare(const schema::DetectFromPriors& op, Setup& setup) {
  const Tensor offsets = setup.source(op.offsets, 4, kFloat), scores = setup.source(op.scores, 3, kFloat);
  const Tensor priors = setup.source(op.priors, 2, kFloat), variances = setup.source(op.variances, 2, kFloat);
  const Tensor y = setup.destination(op.y, 2, kFloat), found = setup.destination(op.count, 0, DataType::kInt64);
  const Index batch = scores.shape[0], count = scores.shape[1], classes = scores.shape[2];
  require(has_shape(offsets, {batch, count, classes, 4}) && has_shape(priors, {count, 4}) &&
              variances.has_shape_of(priors) && y.shape[1] == 7,
          "boxes do not fit their scores or result");
  const Suppression suppression{float(op.score_threshold), float(op.overlap_threshold), op.keep_top_k, op.top_k,
                                float(op.decay)};
  const auto slot = reserve_candidates(setup, classes, count, std::min(op.top_k, op.keep_top_k));
  return make_step("detect", [=, coding = op.coding, background = op.background](const Frame& frame) {
    const Grid offset_at(frame, offsets), score_at(frame, scores), prior_at(frame, priors),
        variance_at(frame, variances);
    RowList<float> rows(frame, y, found);
    Candidate* kept = slot.in(frame.shared);
    for (Index image = 0; image < batch; ++image) {
      Index total = 0;
      for (Index label = 0; label < classes; ++label) {
        auto score_of = [&](Index i) { return score_at(image, i, label); };
        auto box_of = [&](Index i) {
          return decoded(coding, prior_at.box(i), offset_at.box(image, i, label), variance_at.box(i));
        };
        if (label != background) total += suppression.apply(kept + total, label, count, score_of, box_of);
      }
      total = keep_best(kept, total, suppression.most_kept);
      std::sort(kept, kept + total, [](const Candidate& a, const Candidate& b) {
        return a.label == b.label ? is_better(a, b) : a.label < b.label;
      });
      for (const Candidate* c = kept; c != kept + total; ++c) {
        rows.append({float(image), float(c->label), c->score, c->box[0], c->box[1], c->box[2], c->box[3]});
      }
    }
    if (!rows.is_empty()) return;
    for (Index image = 0; image < batch; ++image) rows.append({float(image), -1, -1, -1, -1, -1, -1});
  });
}

}  // namespace armconv
