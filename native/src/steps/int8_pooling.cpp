// Pooling of integers.
#include "cpu.h"
#include "steps/int8_formats.h"
#include "steps/stage.h"

namespace armconv {
namespace {

class IntegerPooling : public Step, Sliding {
 public:
  IntegerPooling(const schema::IntegerPooling& op, const Setup& setup)
      : Sliding(setup.source(op.x, 4), op.geometry, setup.destination(op.y, 4)) {
    constexpr DataType kTypes[]{DataType::kInt8, DataType::kUint8, DataType::kInt16, DataType::kUint16};
    const Index type = std::find(std::begin(kTypes), std::end(kTypes), x.type) - kTypes;
    const bool is_maximum = op.function == Function::kMax;
    require(is_maximum ? type < 2 && y.type == x.type : type < 4 && y.type == DataType::kInt32,
            "a view has the wrong type");
    require(x.shape[3] == y.shape[3] && x.has_dense_rows() && y.has_dense_rows(),
            "a pooled image does not fit its result");
    pool_ = is_maximum ? select_integer_kernels().max_pool[type] : select_integer_kernels().sum_pool[type];
    kernel = is_maximum ? "max pool int8" : "sum pool int8";
    work = double(y.size()) * vertical.kernel * horizontal.kernel;
    size_blocks(y.shape[1] * y.shape[2]);
  }

  void run(const Frame& frame) const override {
    const Index x_element = element_bytes(x.type), y_element = element_bytes(y.type);
    for_blocks(frame, [&](const Block& block, int) {
      for (Index row = block.rows.begin; row < block.rows.end; ++row) {
        const Range rows = vertical.taps_within(row, x.shape[1]);
        for (Index column = block.columns.begin; column < block.columns.end; ++column) {
          const Range columns = horizontal.taps_within(column, x.shape[2]);
          const Index first = block.batch * x.strides[0] + vertical.at(row, rows.begin) * x.strides[1] +
                              horizontal.at(column, columns.begin) * x.strides[2];
          const Index result = block.batch * y.strides[0] + row * y.strides[1] + column * y.strides[2];
          pool_({frame.data<std::byte>(x) + first * x_element, rows.size(),
                 vertical.dilation * x.strides[1] * x_element, columns.size(),
                 horizontal.dilation * x.strides[2] * x_element, x.shape[3],
                 frame.data<std::byte>(y) + result * y_element});
        }
      }
    });
  }

 private:
  void (*pool_)(const Cells&);
};

}  // namespace

StepPointer prepare(const schema::IntegerPooling& op, Setup& setup) {
  return std::make_unique<IntegerPooling>(op, setup);
}

}  // namespace armconv
