// Convolution of 8-bit integers. A block of pixels is staged in the multiplier's format, and then meets one panel at a
// time.
#include "steps/int8_convolution.h"

#include "cpu.h"
#include "steps/int8_activations.h"
#include "steps/int8_formats.h"
#include "steps/int8_staging.h"
#include "steps/int8_winograd.h"

namespace armconv {
namespace {

class ByteConvolution : public IntegerConvolution {
 public:
  ByteConvolution(const schema::IntegerConvolve& op, Setup& setup)
      : IntegerConvolution(op, setup),
        kernels_(select_integer_kernels()),
        flip_(byte_format(x.type, 0).flip),
        is_depthwise_(depth_ == 1 && groups_ == y.shape[3]),
        rows_are_runs_(!is_depthwise_ && groups_ == 1 && horizontal.dilation == 1),
        window_(vertical, horizontal, is_depthwise_ ? kernels_.depthwise.group : 1),
        panels_(lay_out(setup)) {
    require(x.has_dense_rows() && y.has_dense_rows(), "a convolution's rows are not dense");
    kernel = std::string(is_depthwise_                 ? "depthwise"
                         : filters_.values() == depth_ ? "pointwise"
                                                       : "direct") +
             (element_ == 1 ? " int8" : " int16");
    if (is_winograd()) kernel = "winograd int16", granule = 2;
    auto prepare_if_built = [&](const auto& result) {
      if constexpr (!kBuildsAny<std::decay_t<decltype(result)>>) refuse_left_out(result.kName);
      prepare_result(result, setup);
    };
    std::visit(prepare_if_built, op.result);
    prepare_weights(setup);
    plan_blocks(setup);
  }

  void run(const Frame& frame) const override {
    if (!packed_) panels_.pack(frame, repacked_.in(frame.shared), filter_.in(frame.shared));
    const ByteFormat format{flip_, int8_t(integer_in(frame, zero_point_) ^ flip_)};
    for_blocks(frame, [&](const Block& block, int thread) { compute(frame, frame.scratch_of(thread), block, format); });
  }

 private:
  // Rows of sums that stay in the first-level cache, with their pixels, while all panels pass.
  static constexpr Index kChunkBytes = 14 << 10, kChunkUnit = 60, kLongestChunk = 4 * kChunkUnit;

  // Pairs of pixels are staged for this many panels at a time. An odd number spreads them over all the cache's sets.
  static constexpr Index kSlice = 5;

  IntegerPanels lay_out(Setup& setup) const {
    byte_format(filters_.weights.type, 0);  // Refuses weights that are not bytes.
    const Index taps = vertical.kernel * horizontal.kernel;
    if (is_depthwise_) {
      const Index run = vertical.kernel * window_.cells.size() * window_.group;
      return {
          kernels_.depthwise, filters_, 1, run, 1, window_.phases, window_.group > 1 ? window_.places.data() : nullptr};
    }
    const Index runs = rows_are_runs_ ? vertical.kernel : taps, run = filters_.values() / runs;
    const bool takes_bytes = kernels_.bytes.run && filters_.is_constant() && setup.once([&] {
      return filters_.lie_within(INT8_MIN, INT8_MAX, setup.constants_only()) &&
             (!kernels_.bytes.pairs_quads || filters_.have_small_pairs(run, setup.constants_only()));
    });
    if (suits_winograd(takes_bytes, setup))
      return {kernels_.words, filters_, 1, depth_, 1, IntegerWinograd::kFrequencies};
    return {takes_bytes ? kernels_.bytes : kernels_.words, filters_, groups_, run, runs};
  }

  // It beats products of words, and those of paired quads if the transforms are spread over enough channels.
  bool suits_winograd(bool takes_bytes, Setup& setup) const {
    auto is_plain = [](const Axis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
    const Index channels = std::min(depth_, y.shape[3]);
    constexpr int kLimit = IntegerWinograd::kLargestWeight;
    return is_plain(vertical) && is_plain(horizontal) && groups_ == 1 &&
           (takes_bytes ? kernels_.bytes.pairs_quads && channels >= 96 : channels >= 24) &&
           depth_ <= IntegerWinograd::kMostChannels && filters_.is_constant() && setup.once([&] {
             return y.shape[1] >= 8 && y.shape[2] >= 8 && filters_.lie_within(-kLimit, kLimit, setup.constants_only());
           });
  }

  bool is_winograd() const { return !is_depthwise_ && panels_.variants > 1; }

  void prepare_result(const schema::Requantized& result, const Setup& setup) {
    requantizer_.emplace(result, setup, y.shape[3], panels_.groups);
  }

  void prepare_result(const schema::Dequantized& result, const Setup& setup) {
    auto floats = [&](const schema::View& view, int rank) {
      const Tensor t = setup.source(view, rank, DataType::kFloat32);
      require(!rank || (t.shape[0] == y.shape[3] && t.has_dense_rows()), "the scales or biases do not fit the result");
      return t;
    };
    schema::Target target = result.target;
    const Function first =
        target.epilogue.empty() || target.epilogue[0].operand ? Function::kIdentity : target.epilogue[0].function;
    const auto curve = first == Function::kSilu        ? Dequantizing::kSilu
                       : first == Function::kHardSwish ? Dequantizing::kHardSwish
                                                       : Dequantizing::kNone;
    if (curve != Dequantizing::kNone) target.epilogue.erase(target.epilogue.begin());
    floats_ = {
        {target, setup, false}, curve, floats(result.scale, 0), floats(result.scales, 1), floats(result.bias, 1)};
  }

  void prepare_result(const schema::Activated& result, const Setup& setup) {
    activator_.emplace(result, setup, y.shape[3], panels_.groups);
  }

  void prepare_result(const schema::Sums&, const Setup&) {
    require(y.type == DataType::kInt32, "sums have a wrong type");
  }

  void prepare_weights(Setup& setup) {
    channel_parts = panels_.groups * panels_.panels_in_group;
    const Index bytes = checked_product(channel_parts, panels_.variants, panels_.panel_bytes);
    weight_bytes = bytes;
    const Index room = filters_.values() + panels_.run;
    if (!filters_.is_constant()) {
      repacked_ = setup.reserve_shared<std::byte>(bytes), filter_ = setup.reserve_shared<int16_t>(room);
      return;
    }
    const Index spacing = window_.group > 1 ? horizontal.dilation : 0;
    packed_ = setup.pack(
        {'i', intptr_t(&panels_.multiplier), panels_.groups, panels_.runs, panels_.variants, spacing},
        {&filters_.weights, &filters_.zero_points, &filters_.bias}, bytes,
        [&](const Frame& frame, std::byte* memory) { panels_.pack(frame, memory, std::vector<int16_t>(room).data()); });
  }

  void plan_blocks(Setup& setup) {
    const Multiplier& multiplier = panels_.multiplier;
    const bool is_staged = is_padded() || element_ == 2 || multiplier.takes_unsigned != bool(flip_) ||
                           panels_.run != panels_.padded_run || (panels_.run != depth_ && x.strides[2] != x.shape[3]);
    work = Step::multiply_adds * (is_depthwise_ ? 1.5 : 0.5) + (y.size() + x.size()) * kElementWork + weight_bytes * 2;

    slice_ = window_.group > 1 && channel_parts > kSlice + 1 ? kSlice : channel_parts;
    const Index channels = is_depthwise_ ? std::min(slice_ * kPanel, x.shape[3]) : x.shape[3];
    const double pixel_bytes = double(channels) * element_ * vertical.stride * horizontal.stride;
    const Index block_bytes = weight_bytes > kBlockBytes ? kBlockBytes : kBlockBytes / 2;
    size_blocks(Index(std::clamp<double>(block_bytes / pixel_bytes, kChunkUnit + 4, 2048)));
    const Index pixels = block_rows * block_columns, area = granule * granule;
    const Index units =
        weight_bytes > kChunkBytes && !is_depthwise_ ? 4 : Index(kChunkBytes / pixel_bytes) / kChunkUnit;
    chunk_ = std::clamp(units * kChunkUnit, kChunkUnit, kLongestChunk);
    if (is_winograd()) plan_winograd(setup);
    a_ = setup.reserve_scratch<const std::byte*>(pixels + 1), c_ = setup.reserve_scratch<std::byte*>(pixels);
    sums_ = setup.reserve_scratch<int32_t>((area * longest_chunk() + 1) * kPanel);

    row_stride_ = x.strides[1], cell_stride_ = x.strides[2];
    if (is_staged) {
      staging_.emplace(static_cast<const Sliding&>(*this), multiplier, channels, window_.group, setup);
      row_stride_ = staging_->row_stride, cell_stride_ = staging_->cell_stride;
    }
    for (Index i = 0; i < (is_winograd() ? 1 : vertical.kernel); ++i) {
      for (size_t j = 0; j < (rows_are_runs_ ? 1 : window_.cells.size()); ++j) {
        taps_.push_back(i * vertical.dilation * row_stride_ + window_.cells[j] * cell_stride_);
      }
    }
  }

  // A chunk takes up a short remainder.
  Index longest_chunk() const { return chunk_ + chunk_ / 4; }

  // Chunks and the table of sources then count tiles.
  void plan_winograd(Setup& setup) {
    chunk_ = weight_bytes > kBlockBytes ? 48 : 24;
    winograd_.emplace(setup, depth_, longest_chunk());
    spare_pixel_ = setup.reserve_scratch<std::byte>(checked_product(y.shape[3], element_bytes(y.type)));
    bias_.resize(round_up(y.shape[3], kPanel));
    for (Index i = 0; i < y.shape[3]; ++i) bias_[i] = int32_t(integer_in(setup.constants_only(), filters_.bias, i));
  }

  void compute(const Frame& frame, std::byte* scratch, const Block& block, ByteFormat format) const {
    const Range own = share(channel_parts, block.part, block.parts);
    Index ends[2];
    for (Index first = own.begin; first < own.end; first += slice_) {
      const Range panels{first, std::min(first + slice_, own.end)};
      const std::byte* source = locate_pixels(frame, scratch, block, format, panels);
      for (Index phase = 0, begin = 0; phase < window_.phases; begin = ends[phase++]) {
        if (first == own.begin) {
          ends[phase] = winograd_ ? point_at_tiles(frame, scratch, block, source)
                                  : point_at_pixels(frame, scratch, block, source, phase, begin);
        }
        multiply(frame, scratch, format, {begin, ends[phase]}, panels, phase);
      }
    }
    if (kBuildsAny<schema::Dequantized> && floats_) {
      auto channel_of = [&](Index panel) {
        return panel / panels_.panels_in_group * panels_.filters_in_group + panel % panels_.panels_in_group * kPanel;
      };
      const Image output = Image::of(frame, y, block.batch);
      floats_->epilogue.finish(frame,
                               {block.batch, block.rows, block.columns, {channel_of(own.begin), channel_of(own.end)}},
                               output, output);
    }
  }

  // `pixels` are entries of the tables.
  void multiply(const Frame& frame, std::byte* scratch, ByteFormat format, Range pixels, Range panels,
                Index phase) const {
    const std::byte* packed = (packed_ ? packed_ : repacked_.in(frame.shared)) + phase * panels_.panel_bytes;
    const Index filters = panels_.filters_in_group, y_element = element_bytes(y.type);
    Products products{};
    products.taps = taps_.data(), products.tap_count = taps_.size(), products.run = panels_.padded_run * element_;
    products.panel_bytes = panels_.panel_bytes, products.sums = sums_.in(scratch);
    products.pipeline = current_pipeline();
    products.zero_point = staging_ ? staging_->zero_point(format) : format.zero_point + (format.flip ? 128 : 0);
    Requantizing result{};
    if (requantizer_ && !winograd_) {
      result.rule = requantizer_->rule, result.narrowing = &requantizer_->narrowing, products.result = &result;
    }
    const Index first_group = panels.begin / panels_.panels_in_group;
    const Index first_column = panels.begin % panels_.panels_in_group * kPanel;
    const Index area = granule * granule;
    for (Index pixel = pixels.begin; pixel < pixels.end; pixel += products.rows) {
      products.a = a_.in(scratch) + pixel;
      products.rows = pixels.end - pixel > longest_chunk() ? chunk_ : pixels.end - pixel;
      if (winograd_) winograd_->transform_input(scratch, products.a, products.rows, row_stride_);
      for (Index panel = panels.begin, group = first_group, column = first_column; panel < panels.end; ++panel) {
        products.panel = reinterpret_cast<const PanelHead*>(packed + panel * panels_.variants * panels_.panel_bytes);
        products.columns = std::min(kPanel, filters - column);
        products.shift = (is_depthwise_ ? (column - first_column) * window_.group : group * depth_) * element_;
        const Index channel = group * filters + column;
        Sums sums{products.sums, area * products.rows, products.columns, c_.in(scratch) + area * pixel,
                  channel * y_element};
        if (winograd_) {
          winograd_->multiply(scratch, panels_.multiplier, products, &bias_[column]);
        } else {
          if (products.result)
            result.y = sums.y, result.shift = sums.shift, result.factors = &requantizer_->panels[panel];
          const Index done = panels_.multiplier.run(products);
          sums.values += done * kPanel, sums.rows -= done, sums.y += done;
        }
        if (sums.rows) finish(frame, sums, panel, channel);
        if ((column += kPanel) >= filters) column = 0, ++group;
      }
    }
  }

  void finish(const Frame& frame, const Sums& sums, Index panel, Index channel) const {
    if (requantizer_) {
      kernels_.requantize(sums, requantizer_->rule, requantizer_->panels[panel], requantizer_->narrowing);
    } else if (activator_) {
      kernels_.activate(sums, activator_->activation, activator_->panels[panel]);
    } else if (floats_) {
      kernels_.to_floats(sums, {floats_->curve, *frame.data(floats_->scale), frame.data(floats_->scales) + channel,
                                frame.data(floats_->bias) + channel});
    } else {
      for (Index row = 0; row < sums.rows; ++row) {
        std::memcpy(sums.y[row] + sums.shift, sums.values + row * kPanel, sums.columns * sizeof(int32_t));
      }
    }
  }

  // The first cell that a block reads, staged if need be.
  const std::byte* locate_pixels(const Frame& frame, std::byte* scratch, const Block& block, ByteFormat format,
                                 Range panels) const {
    auto whole = [&](Range range) { return Range{range.begin, range.begin + round_up(range.size(), granule)}; };
    const Range rows = vertical.reads(whole(block.rows)), columns = horizontal.reads(whole(block.columns));
    const std::byte* image = frame.data<std::byte>(x) + block.batch * x.strides[0];
    if (!staging_) return image + rows.begin * row_stride_ + columns.begin * cell_stride_;
    const Range channels =
        is_depthwise_ ? Range{panels.begin * kPanel, std::min(panels.end * kPanel, x.shape[3])} : Range{0, x.shape[3]};
    return staging_->fill(scratch, image, format, rows, columns, channels);
  }

  // Fill the tables of where each pixel of one phase of a block reads and writes, from entry `first` on. Returns their
  // end.
  Index point_at_pixels(const Frame& frame, std::byte* scratch, const Block& block, const std::byte* source,
                        Index phase, Index first) const {
    const Index width = ceil_div(block.columns.size() - phase, window_.phases), y_element = element_bytes(y.type);
    if (!width) return first;
    const Index a_step = horizontal.stride * window_.phases / window_.group * cell_stride_;
    const Index c_step = window_.phases * y.strides[2] * y_element;
    const std::byte** a = a_.in(scratch) + first;
    std::byte** c = c_.in(scratch) + first;
    source += phase * horizontal.stride / window_.group * cell_stride_;
    std::byte* target = frame.data<std::byte>(y) +
                        (block.batch * y.strides[0] + (block.columns.begin + phase) * y.strides[2]) * y_element;
    for (Index row = block.rows.begin; row < block.rows.end; ++row, a += width, c += width) {
      const std::byte* from = source + (row - block.rows.begin) * vertical.stride * row_stride_;
      std::byte* to = target + row * y.strides[1] * y_element;
      _Pragma("GCC unroll 4") for (Index i = 0; i < width; ++i) a[i] = from + i * a_step, c[i] = to + i * c_step;
    }
    *a = a[-1];
    return first + block.rows.size() * width;
  }

  Index point_at_tiles(const Frame& frame, std::byte* scratch, const Block& block, const std::byte* source) const {
    const std::byte** a = a_.in(scratch);
    std::byte** c = c_.in(scratch);
    const Index y_element = element_bytes(y.type);
    auto result = [&](Index row, Index column) {
      if (row == block.rows.end || column == block.columns.end) return spare_pixel_.in(scratch);
      return frame.data<std::byte>(y) +
             (block.batch * y.strides[0] + row * y.strides[1] + column * y.strides[2]) * y_element;
    };
    for (Index row = block.rows.begin; row < block.rows.end; row += 2) {
      for (Index column = block.columns.begin; column < block.columns.end; column += 2) {
        *a++ = source + (row - block.rows.begin) * row_stride_ + (column - block.columns.begin) * cell_stride_;
        for (Index i : {0, 1}) *c++ = result(row + i, column), *c++ = result(row + i, column + 1);
      }
    }
    return a - a_.in(scratch);
  }

  struct Floats {
    Epilogue epilogue;
    Dequantizing::Curve curve;
    Tensor scale, scales, bias;
  };

  const IntegerKernels& kernels_;
  const uint8_t flip_;
  const bool is_depthwise_, rows_are_runs_;
  const CellWindow window_;
  const IntegerPanels panels_;
  const Index element_ = panels_.multiplier.element_bytes;
  std::optional<Requantizer> requantizer_;
  std::optional<Activator> activator_;
  std::optional<Floats> floats_;

  const std::byte* packed_ = nullptr;  // Null if the weights are packed in every run.
  Slot<std::byte> repacked_;
  Slot<int16_t> filter_;

  std::optional<IntegerStaging> staging_;
  Index slice_;  // The panels whose channels are staged together.
  Index chunk_, row_stride_, cell_stride_;
  std::vector<Index> taps_;
  Slot<const std::byte*> a_;
  Slot<std::byte*> c_;
  Slot<int32_t> sums_;

  std::optional<IntegerWinograd> winograd_;
  std::vector<int32_t> bias_;
  Slot<std::byte> spare_pixel_;  // For the parts of tiles that lie outside the result.
};

}  // namespace

StepPointer prepare(const schema::IntegerConvolve& op, Setup& setup) {
  if (result_view(op).type == DataType::kInt64) return make_wide_convolution(op, setup);
  return std::make_unique<ByteConvolution>(op, setup);
}

}  // namespace armconv
