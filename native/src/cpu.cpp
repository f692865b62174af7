#include "cpu.h"

#include <sched.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "cgroup.h"
#include "cores.h"
#include "error.h"

namespace armconv {

// clang-format off
namespace generic { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
namespace emulatedfp16 { extern const HalfKernels kHalfKernels; }
namespace fp16 { extern const HalfKernels kHalfKernels; }
namespace generic { extern const IntegerKernels kIntegerKernels; }
namespace avx2 { extern const IntegerKernels kIntegerKernels; }
namespace emulatedvnni { extern const IntegerKernels kIntegerKernels; }
namespace avxvnni { extern const IntegerKernels kIntegerKernels; }
namespace avx512vnni { extern const IntegerKernels kIntegerKernels; }
namespace neon { extern const IntegerKernels kIntegerKernels; }
namespace dotprod { extern const IntegerProducts kIntegerProducts; }
namespace i8mm { extern const IntegerProducts kIntegerProducts; }
namespace generic { extern const FrameKernels kFrameKernels; }
namespace avx2 { extern const FrameKernels kFrameKernels; }
namespace avx512 { extern const FrameKernels kFrameKernels; }
namespace neon { extern const FrameKernels kFrameKernels; }
// clang-format on

namespace {

struct Level {
  const char* name;
  bool is_present;
  const Kernels* kernels;  // Any may be null, which keeps those of a lower level.
  const IntegerKernels* integer_kernels = nullptr;
  bool is_by_name_only = false;
  const HalfKernels* half_kernels = nullptr;
};

#if defined(__x86_64__)
struct Extensions {
  bool avx2, avx_vnni, avx512, avx512_vnni;
};

// __builtin_cpu_supports finds nothing in a build by Zig. The system must also save the registers.
Extensions ask_for_extensions() {
  struct Leaf {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    Leaf(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &eax, &ebx, &ecx, &edx); }
  };
  const Leaf basic(1, 0), extended(7, 0), more(7, 1);
  auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  if (!has(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) || !has(extended.ebx, bit_AVX2)) return {};
  constexpr unsigned kSavesAvx = 0x06, kSavesAvx512 = 0xe6, kAvxVnni = 1 << 4;
  unsigned saved;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if (!has(saved, kSavesAvx)) return {};
  const bool avx512 = has(saved, kSavesAvx512) && has(extended.ebx, bit_AVX512F);
  return {true, extended.eax >= 1 && has(more.eax, kAvxVnni), avx512,
          avx512 && has(extended.ebx, bit_AVX512VL | bit_AVX512BW) && has(extended.ecx, bit_AVX512VNNI)};
}

// Asked once, since a virtual machine traps the instruction.
Extensions extensions() {
  static const Extensions present = ask_for_extensions();
  return present;
}
#endif

#if defined(__APPLE__)
// Zero if the system does not know the name.
int system_number(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) ? 0 : value;
}
#endif

#if defined(__aarch64__)
template <const IntegerProducts& Products>
const IntegerKernels* neon_with() {
  static const IntegerKernels kernels = [] {
    IntegerKernels all = neon::kIntegerKernels;
    static_cast<IntegerProducts&>(all) = Products;
    all.words = dotprod::kIntegerProducts.words, all.depthwise = dotprod::kIntegerProducts.depthwise;
    return all;
  }();
  return &kernels;
}

struct Extensions {
  bool dotprod, i8mm, fp16;
};

Extensions extensions() {
#if defined(__linux__)
  constexpr unsigned long kDotProduct = 1 << 20, kHalves = 3 << 9, kMatrixProduct = 1 << 13;  // Old headers lack them.
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return {bool(first & kDotProduct), bool(second & kMatrixProduct), (first & kHalves) == kHalves};
#elif defined(__APPLE__)
  static const Extensions present{bool(system_number("hw.optional.arm.FEAT_DotProd")),
                                  bool(system_number("hw.optional.arm.FEAT_I8MM")),
                                  bool(system_number("hw.optional.arm.FEAT_FP16"))};
  return present;
#else
  return {};
#endif
}
#endif

// In rising order.
std::vector<Level> levels() {
  std::vector<Level> all;
#if !defined(ARMCONV_NEON_ONLY)
  all.push_back({"generic", true, &generic::kKernels, &generic::kIntegerKernels});
#endif
#if defined(__x86_64__)
  const Extensions has = extensions();
  all.push_back({"avx2", has.avx2, &avx2::kKernels, &avx2::kIntegerKernels});
#if defined(ARMCONV_HAS_HALF_STEPS)
  all.push_back({"emulatedfp16", has.avx2, nullptr, nullptr, true, &emulatedfp16::kHalfKernels});
#endif
  all.push_back({"emulatedvnni", has.avx2, nullptr, &emulatedvnni::kIntegerKernels, true});
  all.push_back({"avxvnni", has.avx_vnni, nullptr, &avxvnni::kIntegerKernels});
  all.push_back({"avx512", kSanitized ? has.avx2 : has.avx512, &avx512::kKernels});
  all.push_back({"avx512vnni", has.avx512_vnni, nullptr, &avx512vnni::kIntegerKernels});
#elif defined(__aarch64__)
  all.push_back({"neon", true, &neon::kKernels, &neon::kIntegerKernels});
  const Extensions has = extensions();
#if defined(ARMCONV_HAS_HALF_STEPS)
  all.push_back({"fp16", has.fp16, nullptr, nullptr, false, &fp16::kHalfKernels});
#endif
  all.push_back({"dotprod", has.dotprod, nullptr, neon_with<dotprod::kIntegerProducts>()});
  all.push_back({"i8mm", has.dotprod && has.i8mm, nullptr, neon_with<i8mm::kIntegerProducts>()});
#elif defined(__arm__)
  constexpr unsigned long kNeonWithFma = HWCAP_ARM_NEON | HWCAP_ARM_VFPv4;
  all.push_back(
      {"neon", (getauxval(AT_HWCAP) & kNeonWithFma) == kNeonWithFma, &neon::kKernels, &neon::kIntegerKernels});
#endif
  return all;
}

#if defined(__x86_64__)
constexpr uintptr_t kStandardMode = 0x1f80;  // All exceptions are masked.
uintptr_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uintptr_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr uintptr_t kStandardMode = 0;
uintptr_t float_mode() {
  uintptr_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uintptr_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#elif defined(__arm__) && defined(__ARM_FP)
constexpr uintptr_t kStandardMode = 0;
uintptr_t float_mode() { return __builtin_arm_get_fpscr(); }
void set_float_mode(uintptr_t mode) { __builtin_arm_set_fpscr(mode); }
#else
constexpr uintptr_t kStandardMode = 0;
uintptr_t float_mode() { return 0; }
void set_float_mode(uintptr_t) {}
#endif

Level select_level() {
  const char* variable = std::getenv("ARMCONV_ISA");
  const std::string cap = variable ? variable : "";
  Level best{};
  std::string names;
  for (const Level& level : levels()) {
    if (level.is_present && (!level.is_by_name_only || cap == level.name)) {
      best.name = level.name;
      if (level.kernels) best.kernels = level.kernels;
      if (level.half_kernels) best.half_kernels = level.half_kernels;
      if (level.integer_kernels) best.integer_kernels = level.integer_kernels;
    }
    if (cap == level.name) return best;
    names += std::string(names.empty() ? "" : ", ") + level.name;
  }
  if (!cap.empty()) throw Error(ARMCONV_BAD_INPUT, "ARMCONV_ISA is '" + cap + "'; choose from " + names);
  return best;
}

#if defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
#define ARMCONV_LISTS_CORES
const Cores& cores() {
  static const Cores& all = *new Cores;  // Never destroyed, since threads may outlive main.
  return all;
}
#endif

#if defined(__linux__)
// Those that this thread may use: on a mixed chip, only the big ones. Empty if Linux does not say.
std::vector<int> preferred_cpus() {
  std::vector<int> cpus;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return cpus;
  for (int cpu = 0, count = CPU_COUNT(&allowed); int(cpus.size()) < count; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
#if defined(ARMCONV_LISTS_CORES)
  cpus = cores().biggest_of(cpus);
#endif
  return cpus;
}
#endif

}  // namespace

const Kernels& select_kernels() { return *select_level().kernels; }
const IntegerKernels& select_integer_kernels() { return *select_level().integer_kernels; }
const HalfKernels* select_half_kernels() { return select_level().half_kernels; }

// They go with the float kernels.
const FrameKernels& select_frame_kernels() {
#if !defined(ARMCONV_NEON_ONLY)
  if (&select_kernels() == &generic::kKernels) return generic::kFrameKernels;
#endif
#if defined(__x86_64__)
  return &select_kernels() == &avx512::kKernels ? avx512::kFrameKernels : avx2::kFrameKernels;
#elif defined(__aarch64__) || defined(__arm__)
  return neon::kFrameKernels;
#else
  return generic::kFrameKernels;
#endif
}

const char* selected_level() { return select_level().name; }

int usable_cpus() {
#if defined(__linux__)
  if (const int count = int(preferred_cpus().size())) return cpu_quota(count);
#elif defined(__APPLE__)
  if (const int count = system_number("hw.perflevel0.logicalcpu")) return count;
#endif
  return cpu_quota(std::max(1u, std::thread::hardware_concurrency()));
}

#if defined(ARMCONV_LISTS_CORES)
void keep_to_big_cores(int threads) {
  if (!cores().is_mixed()) return;
  cpu_set_t big;
  CPU_ZERO(&big);
  for (int cpu : preferred_cpus()) CPU_SET(cpu, &big);
  if (threads <= CPU_COUNT(&big)) sched_setaffinity(0, sizeof big, &big);  // If that is refused, any core will do.
}

bool has_only_in_order_cores() { return cores().are_all_in_order(); }

Pipeline current_pipeline() {
  static const bool is_mixed = cores().is_mixed();
  static const Pipeline of_all = cores().pipeline_of(0);
  return is_mixed ? cores().pipeline_of(sched_getcpu()) : of_all;
}
#else
void keep_to_big_cores(int) {}
bool has_only_in_order_cores() { return false; }
Pipeline current_pipeline() { return Pipeline::kOutOfOrder; }
#endif

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // Most cores treat yield as no instruction at all.
#endif
}

#if defined(__arm__)
const Kernels& kernels_with_denormals() { return generic::kKernels; }

bool may_have_lost_denormals() {
  constexpr uintptr_t kUnderflow = 1 << 3, kDenormalOperand = 1 << 7;
  const uintptr_t status = float_mode();
  set_float_mode(kStandardMode);
  return status & (kUnderflow | kDenormalOperand);
}
#else
const Kernels& kernels_with_denormals() { return select_kernels(); }
bool may_have_lost_denormals() { return false; }
#endif

bool has_overflowed() {
#if defined(__x86_64__)
  constexpr uintptr_t kOverflow = 1 << 3;
  if (!(float_mode() & kOverflow)) return false;
  set_float_mode(kStandardMode);
  return true;
#elif defined(__aarch64__)
  constexpr uintptr_t kOverflow = 1 << 2;
  uintptr_t status;
  asm volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
  if (status & kOverflow) asm volatile("msr fpsr, %0" : : "r"(status & ~kOverflow));
  return status & kOverflow;
#else
  return false;
#endif
}

FloatMode::FloatMode() : saved_(float_mode()) { set_float_mode(kStandardMode); }
FloatMode::~FloatMode() { set_float_mode(saved_); }

}  // namespace armconv
