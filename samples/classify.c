/* Classify a digit with libarmconv:  classify digits.acnn < seven.txt
 * Standard input holds the image's 64 pixels, as numbers from 0 to 255. */
#include <armconv.h>
#include <stdio.h>

enum { kPixels = 64, kClasses = 10 };

static int fail(const char* problem, int status) {
  fprintf(stderr, "classify: %s\n", problem);
  return status;
}

static int holds_floats(const armconv_tensor* tensor, size_t count) {
  return tensor->type == ARMCONV_FLOAT32 && tensor->bytes == count * sizeof(float);
}

static int classify(armconv_context* context, const armconv_model* model) {
  if (armconv_input_count(model) != 1 || !holds_floats(armconv_input(model, 0), kPixels) ||
      armconv_output_count(model) != 1 || !holds_floats(armconv_output(model, 0), kClasses)) {
    return fail("the model must turn 64 floats into 10", ARMCONV_BAD_INPUT);
  }
  float pixels[kPixels], probabilities[kClasses];
  for (int i = 0; i < kPixels; ++i) {
    if (scanf("%f", &pixels[i]) != 1) return fail("standard input must hold 64 numbers", ARMCONV_BAD_INPUT);
  }

  const void* inputs[] = {pixels};
  void* outputs[] = {probabilities};
  const armconv_status status = armconv_run(context, model, inputs, outputs);
  if (status != ARMCONV_OK) return fail(armconv_last_error(), status);

  int best = 0;
  for (int digit = 1; digit < kClasses; ++digit) {
    if (probabilities[digit] > probabilities[best]) best = digit;
  }
  printf("%d (probability %.3f, %s kernels)\n", best, probabilities[best], armconv_instruction_set());
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) return fail("usage: classify MODEL.acnn < PIXELS", ARMCONV_BAD_INPUT);
  armconv_model* model = NULL;
  armconv_context* context = NULL;
  armconv_status status = armconv_model_open(argv[1], &model);
  if (status == ARMCONV_OK) status = armconv_context_create(1, &context);
  const int result = status == ARMCONV_OK ? classify(context, model) : fail(armconv_last_error(), status);
  armconv_context_destroy(context);
  armconv_model_close(model);
  return result;
}
