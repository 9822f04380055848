/* Prints the embedding of a text, from a BERT-style sentence encoder and its vocabulary:
 *
 *   embed vocab.txt "Any text at all."
 *
 * Text that is longer than the model's limit goes in several calls. Only ASCII is folded to lower
 * case and split at punctuation. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "encoder.h"

enum {
  MOST_TOKENS = ENCODER_DIM_SEQUENCE_LENGTH_MAX,
  WIDTH = ENCODER_OUTPUT_LAST_HIDDEN_STATE_SIZE / MOST_TOKENS,
  MOST_PIECES = 1 << 16,
  LONGEST_WORD = 100,
};

static char pieces[MOST_PIECES][LONGEST_WORD + 3];
static int piece_count;

static int find(const char* piece) {
  for (int id = 0; id < piece_count; ++id) {
    if (strcmp(pieces[id], piece) == 0) return id;
  }
  return -1;
}

/* WordPiece: the longest known piece, again and again. Gives the count of ids. */
static int split_word(const char* word, int length, int64_t* ids) {
  int count = 0;
  for (int start = 0, end = length; start < length && length <= LONGEST_WORD && end > start;) {
    char piece[sizeof pieces[0]];
    snprintf(piece, sizeof piece, "%s%.*s", start > 0 ? "##" : "", end - start, word + start);
    for (char* c = piece; *c != '\0'; ++c) *c = (char)tolower((unsigned char)*c);
    if ((ids[count] = find(piece)) < 0) {
      --end;
      continue;
    }
    ++count;
    if (end == length) return count;
    start = end;
    end = length;
  }
  ids[0] = find("[UNK]");
  return 1;
}

/* Takes as many words from the text as one call holds. Gives the count of ids. */
static int64_t next_tokens(const char** text, int64_t* ids) {
  int64_t count = 0;
  ids[count++] = find("[CLS]");
  while (*(*text += strspn(*text, " \t\r\n")) != '\0') {
    const unsigned char* word = (const unsigned char*)*text;
    int length = 1;
    while (!ispunct(word[0]) && word[length] != '\0' && !isspace(word[length]) &&
           !ispunct(word[length]))
      ++length;
    int64_t own[LONGEST_WORD];
    const int own_count = split_word(*text, length, own);
    if (count + own_count >= MOST_TOKENS) break;
    for (int i = 0; i < own_count; ++i) ids[count++] = own[i];
    *text += length;
  }
  ids[count++] = find("[SEP]");
  return count;
}

int main(int argc, char** argv) {
  FILE* vocabulary = argc == 3 ? fopen(argv[1], "r") : NULL;
  if (vocabulary == NULL) return fputs("usage: embed vocab.txt TEXT\n", stderr) >= 0;
  while (piece_count < MOST_PIECES && fgets(pieces[piece_count], sizeof pieces[0], vocabulary)) {
    char* piece = pieces[piece_count++];
    piece[strcspn(piece, "\r\n")] = '\0';
  }
  fclose(vocabulary);

  static int64_t ids[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS];
  static float states[MOST_TOKENS][WIDTH];
  for (int i = 0; i < MOST_TOKENS; ++i) mask[i] = 1;
  const void* inputs[] = {[ENCODER_INPUT_INPUT_IDS_INDEX] = ids,
                          [ENCODER_INPUT_ATTENTION_MASK_INDEX] = mask,
                          [ENCODER_INPUT_TOKEN_TYPE_IDS_INDEX] = types};
  void* outputs[] = {states};

  encoder_context* context = NULL;
  int failed = encoder_create(0, &context);
  double sums[WIDTH] = {0};
  const char* text = argv[2];
  do {
    const int64_t length = next_tokens(&text, ids);
    failed = failed || encoder_run_sized(context, &length, inputs, outputs);
    for (int64_t i = 0; i < length * WIDTH; ++i) sums[i % WIDTH] += states[i / WIDTH][i % WIDTH];
  } while (*text != '\0');
  if (failed) fprintf(stderr, "%s\n", encoder_error(context));
  encoder_destroy(context);

  double norm = 0;
  for (int i = 0; i < WIDTH; ++i) norm = hypot(norm, sums[i]);
  for (int i = 0; i < WIDTH && !failed; ++i)
    printf("%.4f%c", sums[i] / norm, i + 1 < WIDTH ? ' ' : '\n');
  return failed;
}
