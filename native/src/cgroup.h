// The share of the CPUs that Linux control groups leave this process.
#pragma once

#include <string>

namespace armconv {

// `cpus`, or the tightest quota of this process's cgroup and those above it: in whole CPUs, and at least one.
// `root` is the folder that holds proc/ and sys/.
int cpu_quota(int cpus, const std::string& root = "");

}  // namespace armconv
