// Decodes greedily with a library of race_decoders.py, whose cache stays in its context.
//
//   decode THREADS VOCABULARY PROMPT STEPS
//
// It prints the seconds for the prompt and for all steps, and then the tokens.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier)
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct model_context model_context;
int model_create(int threads, model_context** context);
int model_run_sized(model_context* context, const int64_t* dims, const void* const* inputs,
                    void* const* outputs);
void model_reset(model_context* context);
const char* model_error(const model_context* context);
void model_destroy(model_context* context);

enum { kMostTokens = 4096, kMostVocabulary = 1 << 18 };

static int64_t ids[kMostTokens];
static int64_t positions[kMostTokens];
static float logits[kMostVocabulary];

static double Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Feeds `length` tokens from `first` on, and appends the likeliest next one.
static int Step(model_context* context, int64_t vocabulary, int64_t first, int64_t length) {
  const void* inputs[] = {ids + first, positions + first};
  void* outputs[] = {logits};
  if (model_run_sized(context, &length, inputs, outputs) != 0) return 1;
  float best = logits[0];
  ids[first + length] = 0;
  for (int64_t i = 1; i < vocabulary; ++i) {
    if (logits[i] <= best) continue;
    best = logits[i];
    ids[first + length] = i;
  }
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const int64_t vocabulary = strtoll(argv[2], NULL, 10);
  const int64_t prompt = strtoll(argv[3], NULL, 10);
  const int64_t end = prompt + strtoll(argv[4], NULL, 10);
  if (end >= kMostTokens || vocabulary > kMostVocabulary) return 2;
  for (int64_t i = 0; i < kMostTokens; ++i) ids[i] = 100 + (positions[i] = i) * 7 % 1000;

  model_context* context = NULL;
  int failed = model_create((int)strtol(argv[1], NULL, 10), &context) ||
               Step(context, vocabulary, 0, prompt);  // It pages the weights in.
  if (!failed) model_reset(context);
  const double start = Now();
  failed = failed || Step(context, vocabulary, 0, prompt);
  const double middle = Now();
  for (int64_t i = prompt; i < end && !failed; ++i) failed = Step(context, vocabulary, i, 1);
  printf("%g %g", middle - start, Now() - middle);
  for (int64_t i = prompt; i <= end; ++i) printf(" %d", (int)ids[i]);
  if (failed) fprintf(stderr, "%s\n", model_error(context));
  model_destroy(context);
  return failed;
}
