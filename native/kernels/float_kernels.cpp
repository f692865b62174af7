// Compiled once for each instruction set.
#include "block_floats.h"
#include "halves.h"
#include "image_kernels.h"
#include "reductions.h"
#include "strips.h"
#include "winograd_lines.h"

#define ARMCONV_QUOTED(name) #name
#define ARMCONV_TEXT(name) ARMCONV_QUOTED(name)

namespace armconv::ARMCONV_ISA {

extern const Kernels kKernels{
    kImageKernels,
    ARMCONV_TEXT(ARMCONV_ISA),
    kHasHalves ? narrow : nullptr,
    kHasHalves ? widen : nullptr,
    only_if(kBuildsProducts, kHasHalves ? multiply_half_row : nullptr),
    only_if(kBuildsProducts, multiply_strip_by_rows),
    only_if(kBuildsProducts, multiply_strip_by_columns),
    only_if(kBuildsBlocks, multiply_blocks),
    only_if(kBuildsWindows, line_input),
    {only_if(kBuildsWindows, line_output<4>), only_if(kBuildsWindows, line_output<6>)},
    only_if(kBuildsWindows, square_rows),
    only_if(kBuildsReductions, fold_rows),
    only_if(kBuildsReductions, fold_columns),
    only_if(kBuildsNormalizers, softmax_rows),
    only_if(kBuildsNormalizers, softmax_columns),
    only_if(kBuildsNormalizers, normalize_rows),
    only_if(kBuildsReductions, weighted_sum),
};

}  // namespace armconv::ARMCONV_ISA
