// The kernels that both precisions have.
#pragma once

#include "gemm.h"
#include "groups.h"
#include "pointwise.h"
#include "sparse.h"
#include "windows.h"
#include "winograd.h"

namespace armconv {
namespace {

constexpr ImageKernels<Real> kImageKernels{
    {kLanes, kPanelVectors * kLanes, kWidestPanel * kLanes},
    only_if(kBuildsProducts, gemm),
    only_if(kBuildsWindows, kSkipsZeros ? sparse_gemm : nullptr),
    kMostSparsePanels * kPanelWidth,
    kSparseDepth,
    only_if(kBuildsWindows, depthwise),
    only_if(kBuildsWindows, kMultipliesByLane || kIsFloat16 ? nullptr : grouped),
    kDepthwiseWidth,
    only_if(kBuildsWindows, pool<true>),
    only_if(kBuildsWindows, kIsFloat16 ? nullptr : pool<false>),
    {only_if(kBuildsWindows, kScheme<2, 3>), only_if(kBuildsWindows, kScheme<4, 3>),
     only_if(kBuildsWindows, kScheme<2, 5>)},
    only_if(kBuildsReductions, energy),
    only_if(kBuildsEpilogues, pointwise),
    kMultipliesByLane,
};

}  // namespace
}  // namespace armconv
