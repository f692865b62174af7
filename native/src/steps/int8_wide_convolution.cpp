// Convolution of any integer types, with 64-bit sums. It is exact, not fast.
#include "steps/int8_convolution.h"
#include "steps/int8_formats.h"
#include "steps/typed.h"

namespace armconv {
namespace {

class WideConvolution : public IntegerConvolution {
 public:
  WideConvolution(const schema::IntegerConvolve& op, Setup& setup) : IntegerConvolution(op, setup) {
    kernel = "wide integer";
    image_ = setup.reserve_shared<int64_t>(x.size()), filter_ = setup.reserve_scratch<int64_t>(filters_.values());
  }

  void run(const Frame& frame) const override {
    const Index channels = x.shape[3], pixels = y.size() / y.shape[3];
    const uint64_t zero_point = integer_in(frame, zero_point_);
    int64_t* image = image_.in(frame.shared);
    for (Index pixel = 0; pixel < x.size() / channels; ++pixel) {
      load_wide(along(frame, x, 3, x.locate(pixel, 3)), channels, image + pixel * channels);
    }
    for (Index i = 0; i < x.size(); ++i) image[i] = image[i] - zero_point;
    frame.split(y.shape[3], 8 * Step::multiply_adds, [&](Range own, int thread) {
      int64_t* filter = filter_.in(frame.scratch_of(thread));
      for (Index channel = own.begin; channel < own.end; ++channel) {
        filters_.read(frame, channel, filter);
        const uint64_t bias = integer_in(frame, filters_.bias, channel);
        const int64_t* group = image + channel / (y.shape[3] / groups_) * depth_;
        for (Index pixel = 0; pixel < pixels; ++pixel) {
          frame.data<int64_t>(y)[y.locate(pixel, 3) + channel * y.strides[3]] = bias + sum(group, filter, pixel);
        }
      }
    });
  }

 private:
  uint64_t sum(const int64_t* image, const int64_t* filter, Index pixel) const {
    const Index column = pixel % y.shape[2], row = pixel / y.shape[2] % y.shape[1],
                batch = pixel / y.shape[2] / y.shape[1];
    const Range rows = vertical.taps_within(row, x.shape[1]), columns = horizontal.taps_within(column, x.shape[2]);
    uint64_t total = 0;
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index j = columns.begin; j < columns.end; ++j) {
        const Index cell = (batch * x.shape[1] + vertical.at(row, i)) * x.shape[2] + horizontal.at(column, j);
        const int64_t *a = image + cell * x.shape[3], *w = filter + (i * horizontal.kernel + j) * depth_;
        for (Index k = 0; k < depth_; ++k) total += uint64_t(a[k]) * uint64_t(w[k]);
      }
    }
    return total;
  }

  Slot<int64_t> image_, filter_;
};

}  // namespace

StepPointer make_wide_convolution(const schema::IntegerConvolve& op, Setup& setup) {
  return std::make_unique<WideConvolution>(op, setup);
}

}  // namespace armconv
