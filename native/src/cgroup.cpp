#include "cgroup.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "system_file.h"

namespace armconv {

namespace {

// The group on the line with one of these markers, and all above it. A container mounts its own group as the top.
std::vector<std::string> groups_upwards(const std::string& memberships, std::initializer_list<const char*> markers) {
  std::string group;
  for (const char* marker : markers) {
    const size_t start = memberships.find('/', memberships.find(marker));
    if (start != memberships.npos) group = memberships.substr(start, memberships.find('\n', start) - start);
  }
  std::vector<std::string> groups;
  for (size_t end = group.size(); end != group.npos; end = group.rfind('/')) groups.push_back(group.erase(end));
  return groups;
}

}  // namespace

int cpu_quota(int cpus, const std::string& root) {
  auto limit_to = [&](const std::string& quota_and_period) {  // No quota reads "max" or -1.
    char* rest;
    const long quota = std::strtol(quota_and_period.c_str(), &rest, 10), period = std::strtol(rest, nullptr, 10);
    if (quota > 0 && period > 0) cpus = int(std::clamp<long>(quota / period, 1, cpus));
  };
  const std::string memberships = "\n" + read_text(root + "/proc/self/cgroup"), top = root + "/sys/fs/cgroup";
  for (const std::string& group : groups_upwards(memberships, {":cpu:", ":cpu,", ",cpu:", ",cpu,"})) {
    const std::string version1 = top + "/cpu" + group;
    limit_to(read_text(version1 + "/cpu.cfs_quota_us") + read_text(version1 + "/cpu.cfs_period_us"));
  }
  for (const std::string& group : groups_upwards(memberships, {"\n0::"})) limit_to(read_text(top + group + "/cpu.max"));
  return cpus;
}

}  // namespace armconv
