#include "session.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>

#include "failure.h"
#include "npy.h"

namespace runner {
namespace {

template <class Item>
std::vector<Item> listed(const armconv_model* model, const Item* item_at(const armconv_model*, size_t)) {
  std::vector<Item> items;
  while (const Item* item = item_at(model, items.size())) items.push_back(*item);
  return items;
}

std::vector<void*> allocate(const std::vector<armconv_tensor>& tensors, std::vector<Array>& arrays) {
  std::vector<void*> addresses;
  arrays.reserve(tensors.size());
  for (const armconv_tensor& tensor : tensors)
    addresses.push_back(arrays.emplace_back(Array::zeros(tensor)).data.data());
  return addresses;
}

double milliseconds(Session& session, size_t first_step, size_t end_step) {
  const auto start = std::chrono::steady_clock::now();
  session.run(first_step, end_step);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

}  // namespace

Session::Session(const std::string& path, int threads) : path_(path) {
  armconv_model* model;
  check(armconv_model_open(path.c_str(), &model));
  model_.reset(model);
  armconv_context* context;
  check(armconv_context_create(threads, &context));
  context_.reset(context);
  inputs = listed(model, armconv_input), outputs = listed(model, armconv_output), steps = listed(model, armconv_step);
  input_data_ = allocate(inputs, input_arrays_), output_data_ = allocate(outputs, output_arrays_);
}

void Session::check(armconv_status status) const {
  if (status != ARMCONV_OK) throw Failure(status, path_ + ": " + armconv_last_error());
}

void Session::read_input(size_t index, const std::string& path) {
  Array& input = input_arrays_[index];
  const Array given = read_npy(path);
  const std::optional<Array> fitted = given.shape == input.shape ? given.converted(input.type) : std::nullopt;
  if (!fitted) {
    bad_input(std::string("input '") + inputs[index].name + "' must be " + text_of(input.type, input.shape) + ", but " +
              path + " holds " + text_of(given.type, given.shape));
  }
  std::copy(fitted->data.begin(), fitted->data.end(), input.data.begin());
}

void Session::fill_with_noise() {
  std::minstd_rand generator;
  for (Array& input : input_arrays_) {
    for (size_t i = 0; input.type == ARMCONV_FLOAT32 && i < input.size(); ++i) {
      const float value = 2 * float(generator()) / float(generator.max()) - 1;
      std::memcpy(&input.data[i * sizeof value], &value, sizeof value);
    }
  }
}

void Session::run(size_t first_step, size_t end_step) {
  check(armconv_run_steps(context_.get(), model_.get(), input_data_.data(), output_data_.data(), first_step, end_step));
}

Array Session::output(size_t index) const {
  Array array = output_arrays_[index];
  if (const int axis = outputs[index].bounded_axis; axis >= 0) {
    array.trim(axis, armconv_output_length(context_.get(), index));
  }
  return array;
}

void print_times(Session& session, int runs) {
  std::vector<double> times(runs);
  for (double& time : times) time = milliseconds(session, 0, session.steps.size());
  const auto [fastest, slowest] = std::minmax_element(times.begin(), times.end());
  std::printf("\nMedian %.4g ms, from %.4g to %.4g ms (runs: %d, kernels: %s, threads: %d)\n", median(times), *fastest,
              *slowest, runs, armconv_instruction_set(), session.threads());
}

// Steps are timed within whole runs, so that they meet the caches as a real run leaves them.
void print_profile(Session& session, int runs) {
  std::vector<std::vector<double>> times(session.steps.size());
  for (int run = 0; run < runs; ++run) {
    for (size_t step = 0; step < times.size(); ++step) times[step].push_back(milliseconds(session, step, step + 1));
  }
  std::vector<double> medians(times.size());
  std::transform(times.begin(), times.end(), medians.begin(), median);
  const double total = std::accumulate(medians.begin(), medians.end(), 0.0);
  std::printf("\n%10s %6s %8s  %-24s %s\n", "ms", "Share", "GFLOP/s", "Kernel", "Layers");
  for (size_t i = 0; i < medians.size(); ++i) {
    const armconv_step_info& step = session.steps[i];
    const std::string rate = step.multiply_adds ? text_of(2e-6 * step.multiply_adds / medians[i], 3) : "";
    std::printf("%10.4f %5.1f%% %8s  %-24s %s\n", medians[i], 100 * medians[i] / total, rate.c_str(), step.kernel,
                printable(step.name).c_str());
  }
}

}  // namespace runner
