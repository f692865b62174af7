#include "cpu.h"

#include <sched.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "error.h"

namespace armconv {

// clang-format off
namespace generic { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
// clang-format on

namespace {

struct Level {
  const char* name;
  bool is_present;
  const Kernels* kernels;
};

// In rising order.
std::vector<Level> levels() {
  std::vector<Level> all{{"generic", true, &generic::kKernels}};
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  all.push_back({"avx2", has_avx2, &avx2::kKernels});
  all.push_back({"avx512", has_avx2 && __builtin_cpu_supports("avx512f"), &avx512::kKernels});
#elif defined(__aarch64__)
  all.push_back({"neon", true, &neon::kKernels});
#elif defined(__arm__)
  constexpr unsigned long kNeonWithFma = HWCAP_ARM_NEON | HWCAP_ARM_VFPv4;
  all.push_back({"neon", (getauxval(AT_HWCAP) & kNeonWithFma) == kNeonWithFma, &neon::kKernels});
#endif
  return all;
}

std::string read_text(const std::string& path) {
  char text[4096];
  std::FILE* file = std::fopen(path.c_str(), "r");
  if (!file) return "";
  const size_t size = std::fread(text, 1, sizeof text, file);
  std::fclose(file);
  return {text, size};
}

// The tightest CPU quota of this process's cgroup and those above it, in whole CPUs.
int cpu_quota(int cpus) {
  auto limit_to = [&](const std::string& quota_and_period) {
    long quota, period;
    if (std::sscanf(quota_and_period.c_str(), "%ld %ld", &quota, &period) == 2 && quota > 0 && period > 0) {
      cpus = int(std::clamp<long>(quota / period, 1, cpus));
    }
  };
  limit_to(read_text("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + read_text("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  const std::string groups = "\n" + read_text("/proc/self/cgroup");
  const size_t line = groups.find("\n0::");
  std::string group = line == groups.npos ? "" : groups.substr(line + 4, groups.find('\n', line + 1) - line - 4);
  for (size_t end = group.size(); end != group.npos; end = group.rfind('/')) {
    group.resize(end);
    limit_to(read_text("/sys/fs/cgroup" + group + "/cpu.max"));
  }
  return cpus;
}

#if defined(__x86_64__)
constexpr uintptr_t kFlushingMode = 0x9fc0;  // Flush results and operands, mask all exceptions.
uintptr_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uintptr_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr uintptr_t kFlushingMode = 1 << 24;
uintptr_t float_mode() {
  uintptr_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uintptr_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#elif defined(__arm__) && defined(__ARM_FP)
constexpr uintptr_t kFlushingMode = 1 << 24;  // NEON always flushes; this makes scalar code agree with it.
uintptr_t float_mode() { return __builtin_arm_get_fpscr(); }
void set_float_mode(uintptr_t mode) { __builtin_arm_set_fpscr(mode); }
#else
constexpr uintptr_t kFlushingMode = 0;
uintptr_t float_mode() { return 0; }
void set_float_mode(uintptr_t) {}
#endif

}  // namespace

const Kernels& select_kernels() {
  const char* variable = std::getenv("ARMCONV_ISA");
  const std::string cap = variable ? variable : "";
  const Kernels* best = nullptr;
  std::string names;
  for (const Level& level : levels()) {
    if (level.is_present) best = level.kernels;
    if (cap == level.name) return *best;
    names += std::string(names.empty() ? "" : ", ") + level.name;
  }
  if (!cap.empty()) throw Error(ARMCONV_BAD_INPUT, "ARMCONV_ISA is '" + cap + "'; choose from " + names);
  return *best;
}

int usable_cpus() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return cpu_quota(CPU_COUNT(&allowed));
#endif
  return cpu_quota(std::max(1u, std::thread::hardware_concurrency()));
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // Most cores treat yield as no instruction at all.
#endif
}

FloatMode::FloatMode() : saved_(float_mode()) { set_float_mode(kFlushingMode); }
FloatMode::~FloatMode() { set_float_mode(saved_); }

}  // namespace armconv
