// What the steps that end object detectors share: decode boxes, then drop those that overlap a better one.
#pragma once

#include <tuple>

#include "steps/typed.h"

namespace armconv::detection {

constexpr DataType kFloat = DataType::kFloat32;

using Box = std::array<float, 4>;  // Once decoded: the low corner, then the high one.

struct Candidate {
  float score;
  Index label, index;
  Box box;
};

// Ties go to the lower class, and then to the lower index.
inline bool is_better(const Candidate& a, const Candidate& b) {
  return std::tie(b.score, a.label, a.index) < std::tie(a.score, b.label, b.index);
}

// Move the best `most` to the front, in order, and give their number.
inline Index keep_best(Candidate* candidates, Index count, int64_t most) {
  const Index kept = Index(std::clamp<int64_t>(most, 0, count));
  std::nth_element(candidates, candidates + kept, candidates + count, is_better);
  std::sort(candidates, candidates + kept, is_better);
  return kept;
}

// Intersection over union.
inline float overlap(const Box& a, const Box& b) {
  auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const Box shared{std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])};
  if (!(shared[2] > shared[0] && shared[3] > shared[1])) return 0;
  return std::fmax(0.f, area(shared) / (area(a) + area(b) - area(shared)));
}

// A checked view, indexed by its coordinates.
template <class T = float>
class Grid {
 public:
  Grid(const Frame& frame, const Tensor& tensor) : data_(frame.data<T>(tensor)), tensor_(tensor) {}

  template <class... Coordinates>
  T& operator()(Coordinates... coordinates) const {
    Index distance = 0, axis = 0;
    ((distance += coordinates * tensor_.strides[axis++]), ...);
    return data_[distance];
  }

  template <class... Coordinates>
  Box box(Coordinates... at) const {
    return {(*this)(at..., 0), (*this)(at..., 1), (*this)(at..., 2), (*this)(at..., 3)};
  }

 private:
  T* data_;
  const Tensor& tensor_;
};

// How one class is thinned out.
struct Suppression {
  float least_score, most_overlap;
  int64_t most_kept;
  int64_t most_candidates = INT64_MAX;
  float decay = 1;
  bool admits_least = false;

  // Fill `kept`, which has room for all `count` boxes, with the survivors, best first. Only candidates are decoded.
  template <class ScoreOf, class BoxOf>
  Index apply(Candidate* kept, Index label, Index count, ScoreOf score_of, BoxOf box_of) const {
    Index candidates = 0;
    for (Index i = 0; i < count; ++i) {
      const float score = score_of(i);
      if (admits_least ? score >= least_score : score > least_score) kept[candidates++] = {score, label, i, {}};
    }
    candidates = keep_best(kept, candidates, most_candidates);
    Index survivors = 0;
    float bound = most_overlap;
    for (Index i = 0; i < candidates && survivors < most_kept; ++i) {
      const Box box = kept[i].box = box_of(kept[i].index);
      auto is_clear_of = [&](const Candidate& better) { return overlap(better.box, box) <= bound; };
      if (!std::all_of(kept, kept + survivors, is_clear_of)) continue;
      kept[survivors++] = kept[i];
      if (decay < 1 && bound > 0.5f) bound *= decay;
    }
    return survivors;
  }
};

// Room for the survivors of all classes, and for the candidates of one more.
inline Slot<Candidate> reserve_candidates(Setup& setup, Index classes, Index count, int64_t kept_per_class) {
  const int64_t survivors = checked_product(classes, std::clamp<int64_t>(kept_per_class, 0, count));
  return setup.reserve_shared<Candidate>(checked_product(survivors + count, 1));
}

inline bool has_shape(const Tensor& tensor, std::initializer_list<Index> shape) {
  return std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.begin() + tensor.rank);
}

// Each of these takes a box as two coordinates of its centre and two sizes.
inline Box corners(const Box& box) {
  return {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
}

inline Box shifted(const Box& anchor, const Box& offsets) {
  return corners({offsets[0] * anchor[2] + anchor[0], offsets[1] * anchor[3] + anchor[1],
                  std::exp(offsets[2]) * anchor[2], std::exp(offsets[3]) * anchor[3]});
}

}  // namespace armconv::detection
