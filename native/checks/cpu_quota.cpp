// Prints how many of CPUS the control groups under the folder ROOT allow: armconv-cpu-quota CPUS ROOT
#include <cstdio>

#include "cgroup.h"

int main(int count, char** arguments) {
  if (count != 3) return 2;
  std::printf("%d\n", armconv::cpu_quota(std::stoi(arguments[1]), arguments[2]));
}
