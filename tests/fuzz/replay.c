/* Stands in for libFuzzer in an ordinary build: gives the target each line of its corpus. */
#include <errno.h>
#include <stdio.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/unit.h"

/* As __main__.py reads it. */
static void unescape(const char *line, struct buf *out)
{
	for (; *line != '\n'; line++) {
		char byte = *line;

		if (byte == '\\' && *++line == 'x') {
			byte = strtol((char[]){ line[1], line[2], 0 }, NULL, 16);
			line += 2;
		} else if (byte == '\\') {
			byte = *line == 'r'   ? '\r'
			       : *line == 'n' ? '\n'
			       : *line == 't' ? '\t'
					      : *line;
		}
		buf_add(out, &byte, 1);
	}
}

START_TEST(every_input_of_the_corpus_passes)
{
	AUTO(free)
	char *path = xasprintf("%s/tests/fuzz/corpus/%s", getenv("srcdir") ?: ".",
			       program_invocation_short_name);
	AUTO(free) char *line = NULL;
	FILE *corpus = fopen(path, "re");
	size_t size, inputs = 0;

	ck_assert_msg(corpus, "cannot read %s", path);
	for (int number = 1; getline(&line, &size, corpus) > 0; number++) {
		AUTO_BUF struct buf input = { 0 };

		if (*line == '#')
			continue;
		unescape(line, &input);
		/* So that a crash is reported with its line of the corpus. */
		_mark_point(path, number);
		LLVMFuzzerTestOneInput(input.data, input.len);
		inputs++;
	}
	fclose(corpus);
	ck_assert_uint_gt(inputs, 0);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, every_input_of_the_corpus_passes);
}
