// Float arithmetic that ends in bytes.
#include "steps/int8_activations.h"

#include <cmath>

#include "cpu.h"
#include "steps/int8_formats.h"

namespace armconv {
namespace {

constexpr Index kScaledFloats = 4096;  // The kernel passes over its rows once for each panel, so they must stay cached.

Activation::Curve curve_of(Function function) {
  if (function == Function::kLeakyRelu) return Activation::kLeakyRelu;
  if (function == Function::kSilu) return Activation::kSilu;
  if (function == Function::kHardSwish) return Activation::kHardSwish;
  if (function == Function::kGelu) return Activation::kGelu;
  require(function == Function::kClip, "an integer convolution has no such activation");
  return Activation::kClip;
}

}  // namespace

Activator::Activator(const schema::Activated& result, const Setup& setup, Index channels, Index groups)
    : activation{curve_of(result.function), float(result.alpha), float(result.beta),
                 narrowing_to(result.view.type, result.zero_point),
                 result.function != Function::kClip && result.function != Function::kLeakyRelu} {
  auto per_channel = [&](const schema::View& view) {
    const Tensor t = setup.source(view, 1, DataType::kFloat32);
    require(t.constant && t.shape[0] == channels && t.has_dense_rows(), "the scales or gains do not fit the result");
    return setup.constants_only().data(t);
  };
  const float *scales = per_channel(result.scales), *gains = per_channel(result.gains);
  const Index filters = channels / groups, in_group = ceil_div(filters, kPanel);
  panels.resize(groups * in_group);
  for (Index channel = 0; channel < channels; ++channel) {
    ActivationPanel& panel = panels[channel / filters * in_group + channel % filters / kPanel];
    const Index lane = channel % filters % kPanel;
    panel.scales[lane] = scales[channel], panel.gains[lane] = gains[channel];
    activation.fits_int32 &= std::fabs(scales[channel] * gains[channel]) < 0.99f;  // The other curves only shrink.
  }
}

StepPointer prepare(const schema::ProductToBytes& op, Setup& setup) {
  const Tensor y = setup.destination(op.y, 3);
  auto operand = [&](const schema::View& view) {
    const Tensor t = setup.source(view, 3, DataType::kFloat32);
    require(t.has_shape_of(y) && t.has_dense_rows(), "an operand does not fit the result");
    return t;
  };
  const Tensor x = operand(op.x), first = operand(op.first), second = operand(op.second);
  require(y.has_dense_rows() && y.shape[2] >= kPanel, "a result's rows are too short or not dense");
  const Narrowing narrowing = narrowing_to(y.type, op.zero_point);
  const Index block = first.strides[1] || second.strides[1] ? 1 : std::max<Index>(kScaledFloats / y.shape[2], 8);
  return make_step("scale and quantize", [=, &kernels = select_integer_kernels()](const Frame& frame) {
    frame.split(y.shape[0] * y.shape[1], y.size() * kElementWork, [&](Range range, int) {
      for (Index row = range.begin, count; row < range.end; row += count) {
        count = std::min({block, range.end - row, y.shape[1] - row % y.shape[1]});
        auto floats = [&](const Tensor& t) { return frame.data(t) + t.locate(row, 2); };
        const Rows<int8_t> bytes{frame.data<int8_t>(y) + y.locate(row, 2), y.strides[1]};
        kernels.quantize_product({{floats(x), x.strides[1]}, floats(first), floats(second), bytes, count, y.shape[2]},
                                 narrowing);
      }
    });
  });
}

}  // namespace armconv
