// Compiled once for each instruction set, and without fused multiply-adds, which would change the results.
#include "block_bytes.h"
#include "groups.h"
#include "int8_multipliers.h"
#if !defined(ARMCONV_PRODUCTS_ONLY)
#include "int8_activations.h"
#include "int8_layouts.h"
#include "int8_rows.h"
#endif

namespace armconv::ARMCONV_ISA {

#if defined(__ARM_FEATURE_MATMUL_INT8)  // The level below has the others.
constexpr Multiplier kWords{}, kDepthwise{};
#else
constexpr Multiplier kWords = describe<Words>(), kDepthwise = describe<Depthwise>();
#endif

extern constexpr IntegerProducts kIntegerProducts{
    only_if(kBuildsIntegerProducts, kWords), only_if(kBuildsIntegerProducts, kBytes),
    only_if(kBuildsIntegerProducts, kDepthwise), only_if(kBuildsBlocks, multiply_rounded_blocks)};

#if !defined(ARMCONV_PRODUCTS_ONLY)
extern const IntegerKernels kIntegerKernels{
    kIntegerProducts,
    widen,
    pair_up,
    flip,
    only_if(kBuildsIntegerProducts, requantize),
    only_if(kBuildsAny<schema::Dequantized>, to_floats),
    only_if(kBuildsAny<schema::Activated>, activate),
    only_if(kBuildsAny<schema::ProductToBytes>, quantize_product),
    only_if(kBuildsBlocks, round_blocks),
    only_if(kBuildsAny<schema::IntegerBinary>, arithmetic),
    quantize,
    dequantize,
    extend_range,
    look_up,
    {max_pool<int8_t>, max_pool<uint8_t>},
    {sum_pool<int8_t>, sum_pool<uint8_t>, sum_pool<int16_t>, sum_pool<uint16_t>},
};
#endif

}  // namespace armconv::ARMCONV_ISA
