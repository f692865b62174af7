// Drives the thread pool for ThreadSanitizer: every task must run once, and see what the job before it wrote.
#include "thread_pool.h"

#include <chrono>
#include <cstdio>

int main() {
  for (int threads : {1, 2, 3, 8}) {
    armconv::ThreadPool pool(threads);
    std::vector<int> values(37), expected(37), scratch(threads);
    for (int job = 0; job < 2000; ++job) {
      if (job % 250 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));  // The workers fall asleep.
      const int tasks = job % 38;
      pool.run(tasks, [&](armconv::Index task, int thread) { ++values[(task + job) % 37], ++scratch[thread]; });
      for (int task = 0; task < tasks; ++task) ++expected[(task + job) % 37];
      if (values != expected) return std::printf("job %d on %d threads went wrong\n", job, threads), 1;
    }
  }
}
