/* Rows of JSON objects, printed for people or for scripts. Whatever is in them stays text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Parses a command line whose only flag is --json, and returns whether that was given. */
bool output_flags(int argc, char **argv);

/* For client_query: appends the row to the array `rows`. */
void output_collect(json_t *row, void *rows);

/* Sorts by that member: numbers by value, the rest as text. Equal rows keep their order. */
void output_sort(json_t *rows, const char *key);

/* A value for people, which the caller frees: "-" for none, a list joined by commas. */
char *output_cell(const json_t *value);

/* On one line; and indented, for a file that people will edit. */
void output_json(const json_t *value);
void output_document(const json_t *value);
/* As JSON, or as aligned columns of those members. `keys` ends with NULL. */
void output_rows(const json_t *rows, const char *const *keys, bool json);
