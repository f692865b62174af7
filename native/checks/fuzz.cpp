// A libFuzzer target: open the bytes as an .acnn file, and run it. Its build of the reader skips the checksum.
#include <cstdint>
#include <cstring>
#include <vector>

#include "armconv.h"

namespace {

constexpr double kMostMultiplyAdds = 2e7;

template <class Describe>
std::vector<std::vector<uint8_t>> buffers(const armconv_model* model, size_t count, Describe describe) {
  std::vector<std::vector<uint8_t>> result;
  for (size_t i = 0; i < count && i < 16; ++i) result.emplace_back(describe(model, i)->bytes);
  return result;
}

std::vector<void*> addresses(std::vector<std::vector<uint8_t>>& buffers) {
  std::vector<void*> result;
  for (auto& buffer : buffers) result.push_back(buffer.data());
  return result;
}

void run(const armconv_model* model, const uint8_t* data, size_t size) {
  double work = 0;
  for (size_t i = 0; i < armconv_step_count(model); ++i) work += armconv_step(model, i)->multiply_adds;
  auto inputs = buffers(model, armconv_input_count(model), armconv_input);
  auto outputs = buffers(model, armconv_output_count(model), armconv_output);
  if (work > kMostMultiplyAdds || inputs.size() < armconv_input_count(model) ||
      outputs.size() < armconv_output_count(model))
    return;
  // Zeros are valid indices, and the file's own bytes are anything at all.
  for (auto& input : inputs) {
    if (data[size - 8] % 2 && !input.empty())
      std::memcpy(input.data(), data, size < input.size() ? size : input.size());
  }
  armconv_context* context;
  if (armconv_context_create(data[size - 7] % 8 ? 1 : 3, &context) != ARMCONV_OK) __builtin_trap();
  if (armconv_run(context, model, addresses(inputs).data(), addresses(outputs).data()) == ARMCONV_INTERNAL_ERROR)
    __builtin_trap();
  armconv_context_destroy(context);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  armconv_model* model;
  const armconv_status status = armconv_model_open_memory(data, size, &model);
  if (status == ARMCONV_INTERNAL_ERROR) __builtin_trap();
  if (status == ARMCONV_OK) run(model, data, size);
  armconv_model_close(model);
  return 0;
}
